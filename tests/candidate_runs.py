"""Run one file in another's place, through the client's calls."""

from dataclasses import replace

from weaklink import remote
from weaklink.inputs import as_inputs
from weaklink.remote.model_files import ModelFiles


def paired(model, path, rounds_float16=False):
    """Give an uploaded model the file at `path` as its candidate."""
    return replace(model, candidate=remote.Candidate(ModelFiles.find(path), rounds_float16))


def described(model, images):
    return remote.describe_candidate(model, as_inputs(images))


def shipped(model, images):
    """List each image's decisions: the candidate's if the model has one, and otherwise its own."""
    batches = remote.decide(model, as_inputs(images), as_shipped=True)
    return [decisions for batch in batches for decisions in batch]


def classes_of(model, images):
    return [decisions.classes.tolist() for decisions in shipped(model, images)]
