"""What `--help` adds to each verb's own options: the group that it belongs to, a summary and examples."""

from __future__ import annotations

from typing import Any, NamedTuple

import typer
from typer.core import TyperGroup


class Verb(NamedTuple):
    summary: str
    # Each is the command line after "isorun".
    examples: list[str]


GROUPS = {
    "Train": {
        "run": Verb(
            "Train a model, or a grid of them, on folds.",
            [
                "run tabular --folds 5",
                "run train.py -p units=32,64 --folds 5 --name first",
                "run -p lr=0.1,0.01 -- python legacy.py --lr={lr}",
            ],
        ),
        "search": Verb(
            "Search for the best parameters.",
            [
                "search tabular --data churn.csv -p target=churn --folds 5 --name tune",
                "search train.py -p lr=log:1e-4..1e-1 --trials 30 --minimize val_loss",
            ],
        ),
        "resume": Verb("Continue a stopped run.", ["resume tune", "resume tune --retry-failed"]),
        "stop": Verb("Stop a run, or one of its trials.", ["stop tune", "stop tune:7"]),
        "queue": Verb(
            "List the runs that --queue left, or carry on after a reboot.", ["queue", "queue --start"]
        ),
        "wait": Verb("Wait for a run, and exit as it does.", ["wait tune"]),
    },
    "Watch and read": {
        "ui": Verb("Watch runs and models in a browser.", ["ui", "ui --port 9000 --store /data/runs"]),
        "list": Verb("List the runs.", ["list", "list --tag baseline -p lr=0.01"]),
        "tag": Verb("Give a run tags or a note.", ["tag tune baseline --note 'before the new features'"]),
        "show": Verb(
            "Show, follow or export a run's results.",
            ["show tune", "show tune --watch", "show tune --html report.html"],
        ),
        "logs": Verb("Print what the jobs printed.", ["logs tune --trial 3 --fold 0 --follow"]),
        "diff": Verb("Show what has changed since a run, or between two.", ["diff tune", "diff nets trees"]),
        "compare": Verb("Say whether two trials really differ.", ["compare nets trees blend"]),
    },
    "Make the final model": {
        "refit": Verb("Train the best trial on all rows.", ["refit tune --name final --seeds 3"]),
        "ensemble": Verb("Blend trials into one model.", ["ensemble nets trees:4 --name blend --metric auc"]),
        "predict": Verb(
            "Predict a file with a run or a published model.",
            ["predict blend test.csv -o submission.csv --columns id,churn=prob_yes"],
        ),
        "evaluate": Verb(
            "Score a run or a published model on a labelled file.",
            ["evaluate blend june.csv", "evaluate live june.csv --version 6"],
        ),
        "publish": Verb("Copy a model into a folder for serving.", ["publish blend live"]),
    },
    "Retrain every night": {
        "retrain": Verb(
            "Train on new data, and publish a better model.",
            ["retrain nightly.toml", "retrain nightly.toml --print-cron"],
        ),
        "models": Verb("Show live versions, decisions and alarms.", ["models nightly.toml --check"]),
        "accept": Verb("Take data that failed a check as the new normal.", ["accept nightly.toml"]),
        "promote": Verb("Publish a held candidate.", ["promote nightly.toml"]),
        "rollback": Verb("Return to an earlier version.", ["rollback nightly.toml --to 3"]),
        "pin": Verb("Keep a version from being deleted.", ["pin nightly.toml 3"]),
    },
    "Set up and troubleshoot": {
        "init": Verb("Write a worker or a nightly file to edit.", ["init tabular my-model", "init nightly"]),
        "doctor": Verb("Check this machine and its GPUs.", ["doctor"]),
        "probe": Verb("Measure memory, and the batch size that fits.", ["probe train.py -p units=512"]),
        "replay": Verb("Rerun one job in the foreground.", ["replay tune --trial 3 --fold 0 --pdb"]),
        "clean": Verb("Free disk by deleting the weaker models.", ["clean tune --keep 3"]),
    },
}
VERBS = {name: verb for group in GROUPS.values() for name, verb in group.items()}
# "\b" keeps the lines of the paragraph after it from being joined.
EPILOG = "\b\nTo start:  isorun run tabular --folds 5\nFor a verb's options and examples:  isorun VERB --help"


class GroupedVerbs(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, VERBS))
        for title, verbs in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), verb.summary) for name, verb in verbs.items()])


def add_examples(app: typer.Typer) -> None:
    for command in app.registered_commands:
        examples = VERBS[command.name or getattr(command.callback, "__name__", "")].examples
        title = "Examples:" if len(examples) > 1 else "Example:"
        command.epilog = "\n".join(["\b", title, *(f"  isorun {example}" for example in examples)])
