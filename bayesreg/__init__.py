"""Regularised linear regression with honest uncertainty."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesreg import families as families
    from bayesreg import priors as priors
    from bayesreg.design.design import Design as Design
    from bayesreg.design.summaries.summary import Summary as Summary
    from bayesreg.engines import NUTS as NUTS
    from bayesreg.engines import Exact as Exact
    from bayesreg.engines import Laplace as Laplace
    from bayesreg.errors import BayesregWarning as BayesregWarning
    from bayesreg.errors import InputError as InputError
    from bayesreg.io.reading import read_chunks as read_chunks
    from bayesreg.io.reading import read_table as read_table
    from bayesreg.linear.closed_form import RidgeFit as RidgeFit
    from bayesreg.linear.closed_form import ridge_path as ridge_path
    from bayesreg.linear.conventions import convert_penalty as convert_penalty
    from bayesreg.linear.risk import expected_errors as expected_errors
    from bayesreg.linear.risk import realised_errors as realised_errors
    from bayesreg.report.comparison_figures import plot_comparison as plot_comparison
    from bayesreg.report.sweep_page import plot_sweep as plot_sweep
    from bayesreg.report.writing import write_report as write_report
    from bayesreg.results.agreement import Crosscheck as Crosscheck
    from bayesreg.results.comparison import Comparison as Comparison
    from bayesreg.results.fit import Fit as Fit
    from bayesreg.results.storage import load as load
    from bayesreg.selection.choosing import nested_cv as nested_cv
    from bayesreg.selection.choosing import select_model as select_model
    from bayesreg.selection.comparing import compare as compare
    from bayesreg.selection.searching import forward_select as forward_select
    from bayesreg.selection.splits import ForwardInTime as ForwardInTime
    from bayesreg.selection.splits import HoldOut as HoldOut
    from bayesreg.selection.splits import KFold as KFold
    from bayesreg.selection.splits import LeaveOneOut as LeaveOneOut
    from bayesreg.selection.sweeping import sweep as sweep
    from bayesreg.selection.sweeping import vc_bound as vc_bound
    from bayesreg.selection.validating import cross_validate as cross_validate
    from bayesreg.workflow.crosschecking import crosscheck as crosscheck
    from bayesreg.workflow.fitting import fit as fit
    from bayesreg.workflow.many import fit_many as fit_many
    from bayesreg.workflow.modes import MapEstimate as MapEstimate
    from bayesreg.workflow.modes import find_map as find_map
    from bayesreg.workflow.modes import penalized_estimate as penalized_estimate
    from bayesreg.workflow.penalties import ridge as ridge
    from bayesreg.workflow.returning import from_pymc as from_pymc
    from bayesreg.workflow.sensitivity import prior_sensitivity as prior_sensitivity
    from bayesreg.workflow.streams import fit_stream as fit_stream
    from bayesreg.workflow.streams import stream_pointwise as stream_pointwise
    from bayesreg.workflow.streams import summarize as summarize

# Names load on first use, so that `bayesreg --help` and small jobs import only what they need.
_HOMES = {
    "BayesregWarning": "errors",
    "Comparison": "results.comparison",
    "Crosscheck": "results.agreement",
    "Design": "design.design",
    "Exact": "engines",
    "Fit": "results.fit",
    "ForwardInTime": "selection.splits",
    "HoldOut": "selection.splits",
    "InputError": "errors",
    "KFold": "selection.splits",
    "LeaveOneOut": "selection.splits",
    "MapEstimate": "workflow.modes",
    "NUTS": "engines",
    "RidgeFit": "linear.closed_form",
    "Summary": "design.summaries.summary",
    "compare": "selection.comparing",
    "convert_penalty": "linear.conventions",
    "cross_validate": "selection.validating",
    "crosscheck": "workflow.crosschecking",
    "expected_errors": "linear.risk",
    "find_map": "workflow.modes",
    "fit": "workflow.fitting",
    "fit_many": "workflow.many",
    "fit_stream": "workflow.streams",
    "forward_select": "selection.searching",
    "load": "results.storage",
    "nested_cv": "selection.choosing",
    "penalized_estimate": "workflow.modes",
    "Laplace": "engines",
    "from_pymc": "workflow.returning",
    "plot_comparison": "report.comparison_figures",
    "plot_sweep": "report.sweep_page",
    "prior_sensitivity": "workflow.sensitivity",
    "read_chunks": "io.reading",
    "read_table": "io.reading",
    "realised_errors": "linear.risk",
    "ridge": "workflow.penalties",
    "ridge_path": "linear.closed_form",
    "select_model": "selection.choosing",
    "stream_pointwise": "workflow.streams",
    "summarize": "workflow.streams",
    "sweep": "selection.sweeping",
    "vc_bound": "selection.sweeping",
    "write_report": "report.writing",
}
_MODULES = ("families", "priors")

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"bayesreg.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'bayesreg' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"bayesreg.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
