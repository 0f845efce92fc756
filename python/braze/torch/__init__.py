"""The backend behind `torch.compile(model, backend="braze")`."""

from braze.torch._backend import Backend, backend, explain
from braze.torch._report import Fallback, Region, Report

__all__ = ["Backend", "Fallback", "Region", "Report", "backend", "explain"]
