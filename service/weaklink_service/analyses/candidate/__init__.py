"""Run a second file, the candidate, in the place of a model, the reference.

A broken file's head cannot be recognised, so the reference's task reads both. `counterparts` finds
the candidate's tensors that stand for those which the task reads, and `scales` puts their values in
the reference's terms. Only a candidate whose outputs are laid out otherwise has its own head found.
"""

from weaklink_service.analyses.candidate.reading import Reading
from weaklink_service.analyses.candidate.running import Candidate, NoDecisions

__all__ = ["Candidate", "NoDecisions", "Reading"]
