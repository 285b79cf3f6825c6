"""Works out a command's final scores from what it printed, its metrics.json and the weights that it saved."""

from __future__ import annotations

from isorun.core.protocol import Returned, Spec
from isorun.core.records import Metrics
from isorun.job.metrics import numbers
from isorun.job.scores.choose_epoch import ScoredEpoch, label, summarise
from isorun.job.scores.rescore import Warn, correct_copies, rescore
from isorun.keeper import scrape_metrics
from isorun.keeper.keras_output import KerasOutput
from isorun.keeper.scrape_metrics import Scraper

# With fewer epochs, a metric that is printed as often as there are epochs may be so by chance.
_MIN_EPOCHS = 3


def final_metrics(spec: Spec, returned: Returned, scraper: Scraper, warn: Warn) -> Metrics:
    """Return the job's metrics, and note in `returned` which epoch they describe."""
    values, logged = dict(scraper.metrics), set(scraper.from_keras)
    try:
        written, lists = scrape_metrics.in_file(spec.dir, spec.objectives)
        values |= written
        logged = (logged - written.keys()) | lists
    except ValueError as error:
        warn(
            "ignored_metric",
            f"{scrape_metrics.METRICS_FILE} is left out, as it cannot be read as JSON: {error}",
        )
        written = {}
    scored = ScoredEpoch(**returned.scored) if returned.scored else _from_output(spec, scraper.keras)
    returned.scored = None
    if scored is None:
        return values
    returned.epoch, returned.fit_epochs = scored.number, scored.fit_epochs
    own = {name: value for name, value in values.items() if name not in logged}
    for name, series in scraper.series.items():
        # A callback of the script's has printed this once for each epoch.
        is_last = name in own and name not in written and len(series) == scored.trained >= _MIN_EPOCHS
        if is_last and scored.position is not None:
            values[name] = series[scored.position]
            del own[name]
    values |= correct_copies(own, {}, scored, spec.objectives, warn)
    if spec.objectives and not any(name in logged or name not in values for name in spec.objectives):
        scored.doubt = None  # The script has measured the objective itself.
    wanted = [*spec.objectives, *(() if values else scored.metrics)]
    return numbers(rescore(values, logged, scored, wanted, warn), warn, spec.objectives)


def _from_output(spec: Spec, keras: KerasOutput) -> ScoredEpoch | None:
    """For a command that isorun cannot watch from inside, go by Keras's own lines."""
    if (epoch := keras.final_epoch()) is None:
        return None
    doubt = None
    if keras.restored is None and (keras.stopped_early or keras.saved_best or spec.keeps_best):
        doubt = (
            f"the scores are those of {label(keras.log, epoch)}, the last, as isorun cannot see which "
            "weights this command saved. To score others, evaluate them and print the result last, "
            "or give EarlyStopping verbose=1"
        )
    return summarise(keras.log, epoch, doubt)
