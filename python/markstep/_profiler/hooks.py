"""Attaches the profiler, the explanations and the metrics file to each step end."""

from markstep._profiler import explanations, metrics_file, sources
from markstep._runtime import step
from markstep._support import environment


def install() -> None:
    sources.skip_libraries()
    explanations.read_environment()
    step.before_submit.append(explanations.before_step)
    step.after_submit.append(explanations.after_step)
    step.before_closures.append(metrics_file.after_step)
    if folder := environment.PROFILE_FOLDER.get():
        from markstep._profiler.whole_run import WholeRun

        step.after_submit.append(WholeRun(folder).after_step)
