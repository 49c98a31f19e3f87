"""The settings that shape a model, in the form that a run saves and compares."""

from typing import Any, NamedTuple

from anchorflow.corpus.shards import fingerprint_of
from anchorflow.corpus.text_options import TextOptions, with_files_read
from anchorflow.jobs.settings.base import NewRunSettings
from anchorflow.model.seeds import read_seed_file
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.secrets import redact

_NO_EFFECT = {"out", "overwrite", "dry_run", *ClusterOptions.model_fields}


class Recipe(NamedTuple):
    settings: dict[str, Any]
    files: dict[str, str]
    """A digest of each file that a setting names, since its content counts and not its path; and of the tokenizer."""

    def differences(self, saved: "Recipe") -> list[str]:
        """The flags that differ. One that the saved run did not yet have is taken to be the same."""
        given, earlier = self.settings | self.files, saved.settings | saved.files
        return [f"--{name.replace('_', '-')}" for name, value in given.items() if earlier.get(name, value) != value]


def recipe_of(settings: NewRunSettings, text: TextOptions) -> Recipe:
    values = settings.model_dump(mode="json", exclude={*_NO_EFFECT, *settings.arguments})
    contents = {name: read for name, read in with_files_read(text) if read != getattr(text, name)}
    if seeds := values.get("seeds"):
        contents["seeds"] = read_seed_file(seeds)
    paths = {name: redact(values[name]) for name in contents}
    digests = {name: fingerprint_of(content) for name, content in contents.items()}
    return Recipe(values | paths, digests | {"tokenizer": text.tokenizer_identity})
