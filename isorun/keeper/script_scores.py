"""Gathers a command's numbers from what it printed and from its metrics.json."""

from __future__ import annotations

from isorun.core.objectives import Objective, is_maximized
from isorun.core.protocol import Spec
from isorun.job.scores.choose_epoch import label
from isorun.job.scores.copies import Warn
from isorun.job.scores.fits import Epoch, FitLog
from isorun.job.scores.settle import Given
from isorun.keeper import scrape_metrics
from isorun.keeper.scrape_metrics import Scraper

# With fewer epochs, a metric that is printed as often as there are epochs may be so by chance.
_MIN_EPOCHS = 3


def of_command(spec: Spec, log: FitLog, scraper: Scraper, warn: Warn) -> tuple[FitLog, Given]:
    """For a command that isorun could not watch from inside, Keras's own lines take the place of `log`."""
    try:
        written, lists = scrape_metrics.in_file(spec.dir, spec.objectives)
    except ValueError as error:
        written, lists = {}, set()
        message = f"{scrape_metrics.METRICS_FILE} is left out, as it cannot be read as JSON: {error}"
        warn("ignored_metric", message)
    logged, doubt, keras = (scraper.from_keras - written.keys()) | lists, None, scraper.keras
    if not log.trained() and (epoch := keras.final_epoch()):
        log, epoch.fit.held = keras.log, epoch
        may_keep_best = keras.stopped_early or keras.saved_best or spec.keeps_best
        if keras.restored is None and may_keep_best and _was_better_before(epoch):
            doubt = (
                f"isorun cannot see which weights this command saved, and {label(log, epoch)}, the last, was "
                "not the best. Evaluate the saved model and print the result last, give EarlyStopping "
                "verbose=1 if it restores the best, or start the script as `python script.py`."
            )
    trained = log.trained()
    for name, series in scraper.series.items():
        # A callback of the script's has printed this once for each epoch.
        if name not in logged and name not in written and len(series) == len(trained) >= _MIN_EPOCHS:
            logged.add(name)
            for each, value in zip(trained, series, strict=True):
                each.reported[name] = value
    return log, Given(scraper.metrics | written, logged, doubt, written.keys() - lists)


def _was_better_before(last: Epoch) -> bool:
    """By any validation metric, as which of them the script watches is unknown."""
    scores = [each.metrics() for each in last.fit.epochs]
    watched = (Objective(name, is_maximized(name)) for name in last.logs if name.startswith("val_"))
    return any(each.loss(other) < each.loss(last.metrics()) for each in watched for other in scores)
