"""`isorun.isolate(trainer)` against the same search without isorun."""

import pytest
from programs import python


@pytest.mark.slow
def test_a_search_of_hugging_face_equals_the_plain_one(project):
    pytest.importorskip("transformers")
    python(
        project,
        """
        import optuna, torch
        from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

        rows = [{"input_ids": torch.tensor([n % 7, 3, n % 5]), "labels": n % 2} for n in range(16)]
        sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)

        def build():
            pids.append(os.getpid())
            return BertForSequenceClassification(BertConfig(vocab_size=8, **sizes))

        def search(wrap):
            options = TrainingArguments("out", num_train_epochs=1, eval_strategy="epoch", use_cpu=True)
            trainer = Trainer(model_init=build, args=options, train_dataset=rows, eval_dataset=rows)
            best = wrap(trainer).hyperparameter_search(
                lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 1e-3, 1e-1)},
                n_trials=2,
                sampler=optuna.samplers.RandomSampler(0),
            )
            trainer.args.learning_rate = best.hyperparameters["learning_rate"]
            trainer.train()
            return best, trainer.evaluate()["eval_loss"]

        pids = []
        isolated = search(isorun.isolate)
        assert len(set(pids)) == 3
        plain = search(lambda trainer: trainer)
        assert isolated == plain, (isolated, plain)
        """,
    )
