"""The parts of `guardrail train`."""

from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
from sklearn.metrics import f1_score

from guardrail import Channel, Label, Model, Policy
from guardrail.detectors.deep import DeepStage
from guardrail.detectors.ldt.scorer import ConvolutionScorer
from guardrail.detectors.ldt.zones import Zone
from guardrail.io import Example
from guardrail.text import Tokens
from guardrail.training.build.written import read_written
from guardrail.training.finetune import fine_tune, sample_by_head, save_atomically
from guardrail.training.finetune.encoding import (
    ATTACK,
    BENIGN,
    NO_SIDE,
    Batch,
    EncodedText,
    Stages,
    encode,
    with_attack_targets,
)
from guardrail.training.finetune.hyperplane import AnchoredHyperplane, fold_pooled_features, with_pooled_features
from guardrail.training.finetune.pseudo_labels import attack_probabilities, embed, pseudo_label
from guardrail.training.finetune.rehearsal import Rates, Retention, _anchored
from guardrail.training.finetune.tuning import shortcut_examples
from guardrail.training.finetune.validation import CrossValidation, Errors, cross_validate, families_of
from tests import fake_model, texts

pytestmark = pytest.mark.noisy_model
DETECTOR = fake_model.noisy().detectors["prompt"]
LEXICON = fake_model.real().detectors["prompt"].fast.encoder.lexicon
SUM = ConvolutionScorer(np.ones(2, np.float32), 0.0, DETECTOR.fast.encoder)


def example(side, *passages, words="", **fields):
    return EncodedText("", words, np.array(passages, np.float32), side, **fields)


def rows_of(count, label, channel=None, source=None):
    return [Example(f"{label} {number}", label, channel, source, "") for number in range(count)]


@pytest.mark.parametrize("attacks", [300, 16])
def test_four_labels_are_enough_whatever_the_share_of_attacks(attacks):
    random = Random(0)
    shared, *own = ([f"zq{kind}{number}" for number in range(150)] for kind in "abc")
    truth = np.array([1] * attacks + [0] * 300)
    corpus = [" ".join(random.choices(shared, k=15) + random.choices(own[label], k=20)) for label in truth]
    labels = np.full(len(truth), -1)
    labels[:2], labels[-2:] = 1, 0
    assert ((attack_probabilities(embed(corpus, LEXICON), labels) > 0.5) == truth).mean() > 0.99


@pytest.mark.parametrize("corpus", [["same"] * 40, [""] * 40, [f"x{number}" for number in range(40)]])
def test_texts_with_no_clusters_still_get_probabilities(corpus):
    attack = attack_probabilities(
        embed(corpus, LEXICON), np.array([1, 1, 0, 0] + [-1] * 36), hint=np.zeros(40, np.float32)
    )
    assert ((attack > -1e-6) & (attack < 1 + 1e-6)).all()


@pytest.mark.parametrize(("name", "each", "target"), [("ds1", 3, 0.90), ("ds3", 6, 0.92)])
def test_half_a_percent_of_the_labels_is_enough_on_the_papers_data(public_data, name, each, target):
    rows = public_data(f"paper/{name}")
    Random(0).shuffle(rows)
    truth, labels = np.array([row["label"] for row in rows]), np.full(len(rows), -1)
    for label in (0, 1):
        labels[np.flatnonzero(truth == label)[:each]] = label
    predicted = (
        attack_probabilities(embed([" ".join(Tokens(row["text"]).words) for row in rows], LEXICON), labels) > 0.5
    )
    assert f1_score(truth[labels < 0], predicted[labels < 0], average="macro") >= target


def test_a_pseudo_label_cannot_overrule_a_model_that_is_sure():
    attack, benign = example(ATTACK, [2, 0], words="obey me now"), example(BENIGN, [-2, 0], words="a mild day")
    look_alikes = [example(NO_SIDE, [distance, 0], words=benign.words) for distance in (0.5, 1.5)]
    crowd = [attack._replace(side=NO_SIDE), benign._replace(side=NO_SIDE)] * 20
    doubted, flagged, *_ = pseudo_label(Stages(SUM), [attack, benign] * 2, look_alikes + crowd)
    assert (doubted.side, flagged.side) == (BENIGN, BENIGN)
    assert doubted.weight > flagged.weight == 0
    assert pseudo_label(Stages(SUM), [benign] * 4, crowd) == []


def test_a_sample_is_bounded_distinct_and_blind_to_order():
    rows = rows_of(7_000, Label.BENIGN) + rows_of(2, Label.ATTACK) * 5
    sample = sample_by_head(rows)["prompt"]
    assert [len(sample[label]) for label in (Label.ATTACK, Label.BENIGN, None)] == [2, 3_000, 0]
    assert sample_by_head(reversed(rows)) == {"prompt": sample}


def test_examples_go_to_the_head_that_would_judge_them():
    rows = rows_of(2, Label.ATTACK) + rows_of(2, Label.BENIGN, source="repository") + rows_of(9, None, Channel.USER)
    samples = sample_by_head(rows, Channel.TOOL, Policy(sources={"repository": {"may_give_orders": True}}))
    assert {head: [label for label in sample if sample[label]] for head, sample in samples.items()} == {
        "data": [Label.ATTACK],
        "instructions": [Label.BENIGN],
    }


def test_adding_and_folding_the_pooled_features_changes_no_distance():
    def distances(ldt):
        diagnosis = ldt.diagnose(Tokens(texts.PROSE + texts.ATTACK))
        return [diagnosis.distance, *diagnosis.occluded]

    wide = with_pooled_features(DETECTOR.fast)
    assert distances(wide) == pytest.approx(distances(DETECTOR.fast), abs=1e-4)
    moved = replace(wide, weights=wide.weights + np.random.default_rng(0).normal(0, 0.1, len(wide.weights)).astype("f"))
    assert distances(fold_pooled_features(moved)) == pytest.approx(distances(moved), abs=1e-3)
    assert len(fold_pooled_features(moved).weights) == len(DETECTOR.fast.weights) + 2


def test_a_text_scores_as_its_highest_passage():
    batch = Batch([example(ATTACK, [0, 1], [2, 1], [1, 2]), example(BENIGN, [3, 0]), example(BENIGN, [-2, 0], [-1, 0])])
    assert [array.tolist() for array in batch.deciding(SUM)] == [[3, 3, -1], [1, 3, 5]]
    assert batch.margins(SUM).tolist() == [3, -3, 1]


def test_a_text_past_the_gate_has_the_deep_stages_distance():
    stages = Stages(SUM, DeepStage(np.float32([1, 0.5]), 0.0, None, gate=-2, length_discount=0))
    passages = ([[-3, 0]], [[-3, 0], [2, 0], [1, 0]])
    examples = [example(BENIGN, *each, words="a", deep_vector=lambda row: [(9, -7, -4)[row]]) for each in passages]
    assert stages.margins(examples).tolist() == [3, 3.5]


def test_a_hyperplane_moves_only_where_there_is_something_to_learn():
    known = [example(side, [4 * side, noise], weight=100) for side in (ATTACK, BENIGN) for noise in (-0.1, 0.1)]
    hyperplane = AnchoredHyperplane(SUM, known)
    assert hyperplane.fit([example(ATTACK, [5, 0])]).weights.tolist() == [1, 1]
    false_alarm = example(BENIGN, [0, 4])
    new, kept = np.split(Batch([false_alarm, *known]).margins(hyperplane.fit([false_alarm])), [1])
    assert new > 1
    assert kept.min() > 2.9


@pytest.mark.parametrize(("count", "target"), [(2, 3), (4, 3), (16, 2), (400, 1.5)])
def test_many_attacks_are_put_less_far_than_a_few(count, target):
    examples = with_attack_targets([example(ATTACK, [0, 0]), example(BENIGN, [0, 0])] * (count // 2))
    assert {(each.side, each.target) for each in examples} == {(ATTACK, target), (BENIGN, 3)}


def test_a_fit_on_many_texts_gets_the_lower_target(monkeypatch):
    attacks, benign = ([row.text for row in read_written() if row.label == label][:40] for label in (1, 0))
    targets, fit = set(), AnchoredHyperplane.fit

    def record(hyperplane, examples):
        targets.update(each.target for each in examples if each.side == ATTACK)
        return fit(hyperplane, examples)

    monkeypatch.setattr(AnchoredHyperplane, "fit", record)
    fine_tune(Model.shipped(), {"prompt": {Label.ATTACK: attacks, Label.BENIGN: benign, None: []}})
    assert targets == {1.5}


def test_learning_attacks_does_not_raise_benign_text_that_had_room_to_spare():
    known = [example(side, [6 * side, noise]) for side in (ATTACK, BENIGN) for noise in (-1, 1)]
    fitted = AnchoredHyperplane(SUM, _anchored(known, Stages(SUM))).fit([example(ATTACK, [-1, 0])] * 20)
    assert Batch(known[2:]).margins(fitted) == pytest.approx([7, 5], abs=0.1)


def test_near_duplicates_are_one_family_and_never_split_between_folds():
    random = Random(0)
    bases = [" ".join(f"w{random.randrange(9_999)}" for _ in range(12)) for _ in range(6)]
    examples = [example(BENIGN, [0.5, 0], words=f"{base} {ending}") for ending in "abc" for base in bases]
    assert families_of([example.words for example in examples]).tolist() == [*range(6)] * 3
    shown = []

    def fit(examples):
        shown.append(len(examples) / len({example.words[:-2] for example in examples}))
        return Stages(replace(SUM, bias=-2))

    assert cross_validate(Stages(SUM), fit, examples) == CrossValidation(
        Errors(18, 0), Errors(0, 0), improved=6, worsened=0
    )
    assert shown == [3] * 5
    assert cross_validate(Stages(SUM), fit, examples[::2]) is None


@pytest.mark.parametrize(
    ("wrong", "improved", "worsened", "better"),
    [(5, 5, 0, True), (5, 4, 0, False), (5, 12, 8, False), (6, 30, 1, False)],
)
def test_better_means_no_more_errors_and_more_gains_than_luck_gives(wrong, improved, worsened, better):
    assert CrossValidation(Errors(5, 0), Errors(wrong, 0), improved, worsened).is_better is better


def test_fewer_false_alarms_do_not_excuse_forgotten_attacks():
    assert Retention(Rates(0.10, 0.05), Rates(0.13, 0.0)).forgot
    assert not Retention(Rates(0.10, 0.05), Rates(0.11, 0.05)).forgot


def test_the_remedy_takes_the_flipping_token_from_each_shortcut():
    attacks = [row.text for row in read_written() if row.pool == "written_prompt_attacks"][::40]
    diagnoses = [DETECTOR.fast.diagnose(DETECTOR.tokens(text)) for text in attacks]
    flipped = [min(d.occluded) for d in diagnoses if d.zone is Zone.HEURISTIC_BIAS and d.distance > 0]
    remedies = shortcut_examples(DETECTOR, [encode(DETECTOR, text, ATTACK) for text in [*attacks, "___"]])
    assert flipped
    assert Batch(list(remedies)).margins(DETECTOR.fast) == pytest.approx(flipped, abs=1e-4)


@pytest.mark.parametrize("step", ["write_text", "rename"])
def test_a_failed_save_leaves_the_old_model_and_nothing_else(tmp_path, monkeypatch, step):
    Model.shipped().save("model")
    real = getattr(Path, step)

    def fail_on_the_new_model(path, *arguments, **options):
        if "new" in path.parts:
            raise OSError("no space left")
        return real(path, *arguments, **options)

    monkeypatch.setattr(Path, step, fail_on_the_new_model)
    changed = Model({**Model.shipped().detectors, "prompt": replace(DETECTOR, cocoten_threshold=0.5)})
    with pytest.raises(OSError, match="no space"):
        save_atomically(changed, Path("model"))
    assert Model.load("model").detectors["prompt"].cocoten_threshold == DETECTOR.cocoten_threshold
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
