import tomllib

import pytest
import tomli_w

from pipeline import stages
from pipeline.config import build_config, flatten, read_values
from pipeline.defaults import TrainingSize, resolve
from pipeline.runs.folder import RunFolder
from preprocessing.errors import InputError
from tests.logs import markov, prepared, write_log


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("config"), markov(users=20))


def test_assignments_override_the_file_and_fall_back_to_text(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_bytes(b"\xef\xbb\xbf[model]\r\nwidth = 8\r\nblocks = 3\r\n")
    values = read_values(file, ["model.width=16", "model.name=caser", "columns.user=a=b"])
    assert values == {
        "model.width": 16,
        "model.blocks": 3,
        "model.name": "caser",
        "columns.user": "a=b",
    }


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model.widht": 8}, "Did you mean model.width"),
        ({"epochs": 8}, "Did you mean train.epochs"),
        ({"model.epochs": 8}, "Did you mean train.epochs"),
        ({"model.name": "bert"}, "model.name cannot be 'bert': use one of cafe, caser, sasrec"),
        ({"train.epochs": 0}, "train.epochs cannot be 0"),
        ({"model.width": 10, "model.heads": 4}, "must divide"),
        ({"model.max_length": 300}, "windows.length=300"),
    ],
)
def test_bad_settings_name_the_key_and_the_fix(dataset, values, message):
    with pytest.raises(InputError, match=message):
        resolve(values, dataset)


@pytest.mark.parametrize("given", [{}, {"model.preset": "paper"}, {"model.width": 9}])
def test_the_resolved_file_resolves_to_itself(dataset, given):
    config = resolve(given, dataset)
    assert resolve(flatten(tomllib.loads(tomli_w.dumps(config.section()))), dataset) == config


@pytest.mark.parametrize(
    ("gpus", "events", "batch_size"),
    [
        (0, 10**7, 1600),
        (1, 5000, 128),
        (1, 120_000, 10_000),
        (1, 10**7, 12_800),
        (4, 10**7, 51_200),
    ],
)
def test_the_batch_grows_with_the_gpus(dataset, monkeypatch, gpus, events, batch_size):
    monkeypatch.setattr(TrainingSize, "of", lambda _: TrainingSize(events, events // 8, 9000, 0))
    monkeypatch.setattr("pipeline.training.devices.gpu_count", lambda: gpus)
    assert resolve({}, dataset).train.batch_size == batch_size


def test_the_rate_the_epochs_and_the_decay_follow_the_batch(dataset, monkeypatch):
    monkeypatch.setattr(TrainingSize, "of", lambda _: TrainingSize(150_000, 20_000, 12_000, 0))
    small, large, huge = (
        resolve({"train.batch_size": n * 1600}, dataset).train for n in (1, 8, 64)
    )
    assert (small.epochs, small.learning_rate, small.negatives) == (15, 0.004, 512)
    assert (large.epochs, large.learning_rate, large.negatives) == (30, 0.016, 2048)
    assert (huge.epochs, huge.learning_rate, huge.negatives) == (60, 0.016, 2048)
    decays = [
        x.learning_rate * x.weight_decay * x.epochs / x.batch_size for x in (large, huge, small)
    ]
    assert decays == pytest.approx([decays[0]] * 3)
    assert resolve({"train.batch_size": 12_800, "train.epochs": 7}, dataset).train.epochs == 7


def test_casers_paper_preset_is_the_published_one(dataset):
    config = resolve({"model.name": "caser", "model.preset": "paper", "train.seed": 4}, dataset)
    model, train = config.model, config.train
    assert (model.max_length, model.targets, model.width, model.loss) == (5, 3, 50, "binary")
    assert (model.horizontal_filters, model.vertical_filters, model.dropout) == (16, 4, 0.5)
    assert (train.learning_rate, train.l2, train.batch_size, train.negatives) == (
        1e-3,
        1e-6,
        512,
        3,
    )
    assert (train.weight_decay, train.anneal, train.seed) == (0, False, 4)


def test_choices_and_edits_are_kept_but_defaults_are_worked_out_again(tmp_path):
    log, folder = write_log(tmp_path / "log.csv", markov(users=20)), RunFolder(tmp_path / "run")
    stages.prepare(log, folder.path, settings={"model.width": 16})
    folder.config.write_text(folder.config.read_text().replace("seed = 0", "seed = 5"))
    assert folder.given_values() == {"model.width": 16, "train.seed": 5}
    assert build_config(read_values(folder.config)).model.max_length == 50
