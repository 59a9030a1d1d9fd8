"""Replay: answering a trial's tool calls and model calls from its case, and seeing to it that nothing writes."""

from spanloop_evals._experiments.replay.options import Replay

__all__ = ["Replay"]
