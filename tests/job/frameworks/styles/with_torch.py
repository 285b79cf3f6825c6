"""Loops in plain PyTorch."""

import copy

import torch
from common import EPOCHS, X, Y, begin_epoch, loss_of, main, style, train  # noqa: F401

INPUTS, TARGETS = torch.tensor(X), torch.tensor(Y)


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 1))


def predictions(model):
    with torch.no_grad():
        return model.eval()(INPUTS).numpy()


def from_weights(folder):
    (model := network()).load_state_dict(torch.load(folder / "model.pt"))
    return predictions(model)


def epochs(model, start=0):
    optimizer = torch.optim.SGD(model.parameters(), 0.06)
    for epoch in range(start, EPOCHS):
        begin_epoch(epoch)
        torch.manual_seed(epoch)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model.train()(INPUTS), TARGETS).backward()
        optimizer.step()
        yield epoch, loss_of(predictions(model))


@style(from_weights)
def best_and_last_files_with_own_checkpoint(job):
    model, best, start, last = network(), 9e9, 0, job.checkpoint_dir / "last.pt"
    if last.exists():
        weights, best, start = torch.load(last)
        model.load_state_dict(weights)
    for epoch, loss in epochs(model, start):
        if loss < best:
            best = loss
            torch.save(model.state_dict(), job.dir / "model.pt")
        job.report(epoch, val_loss=loss)
        torch.save(model.state_dict(), job.dir / "last.pt")
        torch.save((model.state_dict(), best, epoch + 1), last)


@style(from_weights)
def best_in_memory(job):
    model, best = network(), 9e9
    for epoch, loss in epochs(model):
        job.report(250 * epoch + 100, loss=1.0)
        job.report(250 * (epoch + 1), val_loss=loss)
        if loss < best:
            best, kept = loss, copy.deepcopy(model)
    torch.save(kept.state_dict(), job.dir / "model.pt")


@style(from_weights)
def best_that_was_never_copied(job):
    model, best = network(), 9e9
    for epoch, loss in epochs(model):
        job.report(epoch, val_loss=loss)
        if loss < best:
            best, kept = loss, model.state_dict()
    torch.save(kept, job.dir / "model.pt")
    return {"val_loss": best}


@style(from_weights)
def last_weights(job):
    (job.dir / "config.json").write_text("{}")
    for epoch, loss in epochs(model := network()):
        job.report(epoch, val_loss=loss)
    torch.save(model.state_dict(), job.dir / "model.pt")


@style(from_weights)
def moving_average(job):
    model, best = network(), 9e9
    average = torch.optim.swa_utils.AveragedModel(model)
    for epoch, _ in epochs(model):
        average.update_parameters(model)
        job.report(epoch, val_loss=(loss := loss_of(predictions(average))))
        if loss < best:
            best = loss
            torch.save(average.module.state_dict(), job.dir / "model.pt")


@style(from_weights)
def every_epoch_and_keep(job):
    for epoch, loss in epochs(model := network()):
        job.report(epoch, val_loss=loss)
        torch.save(model.state_dict(), job.dir / ("model.pt" if epoch == 1 else f"{epoch}.pt"))
    job.keep(1)


@style(from_weights)
def script_best_file(job):
    model, best = network(), 9e9
    for epoch, loss in epochs(model):
        print(f"Epoch {epoch + 1}/{EPOCHS}")
        print(f"val loss: {loss}")
        if loss < best:
            best = loss
            torch.save(model.state_dict(), job.dir / "model.pt")


@style(from_weights)
def script_last_but_prints_the_best(job):
    model, best = network(), 9e9
    for epoch, loss in epochs(model):
        print(f"epoch {epoch} val_loss={loss}")
        best = min(best, loss)
    torch.save(model.state_dict(), job.dir / "model.pt")
    print(f"Best val_loss={best:.4f}")


@style(from_weights)
def script_scores_only_in_a_progress_bar(job):
    model, best = network(), 9e9
    for epoch, loss in epochs(model):
        print(f"\r{epoch}/{EPOCHS} [val_loss={loss + 1}]", end="")  # A running mean.
        print(f"\r{epoch}/{EPOCHS} [val_loss={loss}]", end="")
        if loss < best:
            best = loss
            torch.save(model.state_dict(), job.dir / "model.pt")
    print()


@style(from_weights)
def best_file_and_periodic_checkpoints(job):
    model, best = network(), 9e9
    for epoch, loss in epochs(model):
        job.report(epoch, val_loss=loss)
        if loss < best:
            best = loss
            torch.save(model.state_dict(), job.dir / "model.pt")
        if epoch % 4 == 3:
            torch.save(model.state_dict(), job.dir / f"epoch-{epoch}.pt")


if __name__ == "__main__":
    main()
