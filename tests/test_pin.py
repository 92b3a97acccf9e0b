"""`recipe pin`, against a loopback index and channel."""

import hashlib
import json

import pytest

from gpuenv.formats.catalogue import read_recipe
from gpuenv.store.archive import zstd
from tests.support import archives


def publish_wheels(world, name, *endings, metadata="", yanked=()):
    files = []
    for ending in endings:
        filename = f"{name}-{ending}.whl"
        content = archives.zip_(
            {f"{name}/lib/{name}": ending, f"{name}.dist-info/METADATA": metadata}
        )
        listed = {"sha256": world.publish(content, filename)["sha256"]}
        files.append(
            {
                "filename": filename,
                "url": f"/{filename}",
                "hashes": listed,
                "yanked": ending in yanked,
            }
        )
    world.server.files[f"/simple/{name}/"] = json.dumps({"files": files}).encode()
    world.server.types[f"/simple/{name}/"] = "application/vnd.pypi.simple.v1+json"


def publish_channel(world, *packages):
    records = {}
    for name, version, depends in packages:
        filename = f"{name}-{version}-0.conda"
        content = archives.conda({f"bin/{name}": version, f"share/{name}": version})
        artifact = world.publish(content, f"conda/conda-forge/linux-64/{filename}")
        records[filename] = {
            "name": name,
            "version": version,
            "build": "0",
            "build_number": 0,
            "depends": depends,
        }
        records[filename] |= {
            "subdir": "linux-64",
            "sha256": artifact["sha256"],
            "size": artifact["size"],
        }
    for subdir, listed in [("linux-64", records), ("noarch", {})]:
        listing = json.dumps({"info": {"subdir": subdir}, "packages": {}, "packages.conda": listed})
        world.server.files[f"/conda/conda-forge/{subdir}/repodata.json.zst"] = zstd.compress(
            listing.encode()
        )


def test_extras_become_parts(world):
    metadata = (
        "Provides-Extra: blas\nProvides-Extra: comm\n"
        "Requires-Dist: blas==2.0.*; extra == 'blas'\n"
        "Requires-Dist: comm==3; sys_platform == 'linux' and extra == 'comm'\n"
    )
    publish_wheels(world, "kit", "1-py3-none-any", metadata=metadata)
    linux, windows = "py3-none-manylinux_2_27_x86_64", "py3-none-win_amd64"
    publish_wheels(
        world,
        "blas",
        f"2.0-{linux}",
        f"2.0-{windows}",
        f"2.0.1-{linux}",
        f"2.1-{linux}",
        yanked=[f"2.0.1-{linux}"],
    )
    publish_wheels(world, "comm", "3-py3-none-manylinux2014_x86_64", f"3-{windows}")
    project = world.using(
        pin=[{"pypi": "kit[blas,comm]==1"}],
        layout={"*/lib": "lib"},
        parts={"default": {"includes": ["blas"]}},
    )
    path = project.root / "recipes/demo.toml"
    path.write_text(written := "# Mine.\n" + path.read_text())
    project.run("recipe", "pin", path)

    assert path.read_text().startswith(written)
    (release,) = read_recipe(path)
    assert [(a.part, a.glibc, a.filename) for a in release.artifacts] == [
        ("blas", "2.27", f"blas-2.0-{linux}.whl"),
        ("comm", "2.17", "comm-3-py3-none-manylinux2014_x86_64.whl"),
        ("blas", None, f"blas-2.0-{windows}.whl"),
    ]
    for artifact in release.artifacts:
        content = world.server.files[f"/{artifact.filename}"]
        assert (artifact.sha256, artifact.size) == (
            hashlib.sha256(content).hexdigest(),
            len(content),
        )
    assert (project.prefix() / "lib/blas").read_text() == f"2.0-{linux}"

    pinned = path.read_text()
    project.run("recipe", "pin", path, "1.0")
    assert path.read_text() == pinned


def test_a_closure_fits_and_omits_what_required_components_supply(world):
    publish_channel(
        world,
        ("app", "1", ["base", "helper", "__glibc >=2.17,<3"]),
        ("helper", "1", []),
        ("base", "1", []),
        ("base", "2", []),
    )
    linux = {"platforms": ["linux-x86_64"]}
    project = world.using(pin=[{"conda": ["app=1"]}], requires=["runtime"], **linux)
    runtime = project.recipe("runtime", {"version": "1", "pin": [{"conda": ["base=1"]}]} | linux)
    project.run("recipe", "pin", runtime)
    pinned = project.run("recipe", "pin", "recipes/demo.toml", "--json").json()
    assert pinned == {"pinned": {"1.0": ["app-1-0.conda", "helper-1-0.conda"]}}
    prefix = project.prefix()
    assert sorted(path.name for path in prefix.glob("bin/*")) == ["app", "base"]
    assert (prefix / "share/base").read_text() == "1"


@pytest.mark.parametrize(
    ("pin", "words"),
    [
        ({"pypi": "kit==2"}, "no wheel of kit==2"),
        ({"pypi": "kit[x]==1"}, "no extra `x`"),
        ({"pypi": "absent"}, "404"),
        ({"conda": ["absent"]}, "cannot pin absent"),
    ],
)
def test_a_failure_leaves_the_recipe_alone(world, pin, words):
    publish_wheels(world, "kit", "1-py3-none-any")
    publish_channel(world, ("app", "1", []))
    project = world.using(pin=[pin])
    before = project.files()
    assert words in project.fails("recipe", "pin", "recipes/demo.toml")
    assert project.files() == before
