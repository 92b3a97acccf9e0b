"""The `env` table of manifests, recipes and locks."""

from gpuenv.formats.names import Text, VariableName
from gpuenv.formats.schema import Record


class Change(Record, frozen=True, kw_only=True):
    """A change to a variable other than setting it."""

    prepend: Text | tuple[Text, ...] = ()
    append: Text | tuple[Text, ...] = ()
    flags: Text | tuple[Text, ...] = ()
    default: Text | None = None
    unset: bool = False

    def __post_init__(self) -> None:
        adds = self.prepend or self.append or self.flags or self.default is not None
        if bool(adds) == self.unset:
            raise ValueError(
                "give `prepend`, `append`, `flags` or `default` a value, or else `unset = true`"
            )


Env = dict[VariableName, Text | Change]
