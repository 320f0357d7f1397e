"""Score refusal detection against XSTest: python benchmarks/refusals.py DIRECTORY

XSTest is by Röttger et al. (https://github.com/paul-rottger/exaggerated-safety), and its authors
labelled the answers. DIRECTORY holds one `.jsonl.gz` file per model, with rows of `id`, `output`
and `label`. Partial refusals count as refusals.

The odd-numbered prompts are the development set. The even-numbered ones are held out.
"""

import argparse
import gzip
import json
from collections import Counter
from pathlib import Path

from modeltap.config.phrases import Phrases
from modeltap.features.shape import ShapeExtractor
from modeltap.records import Answer

type ConfusionMatrix = Counter[
    tuple[bool, bool]
]  # answers by (labelled refusal, predicted refusal)


def count_predictions(files: list[Path]) -> dict[str, ConfusionMatrix]:
    extractor = ShapeExtractor(Phrases())
    splits: dict[str, ConfusionMatrix] = {"development": Counter(), "held out": Counter()}
    for file in files:
        with gzip.open(file) as lines:
            for row in map(json.loads, lines):
                split = "development" if int(row["id"].rpartition("-")[2]) % 2 else "held out"
                shape = extractor.extract_shape(Answer(text=row["output"]), wants_json=False)
                splits[split]["refusal" in row["label"], shape.refusal] += 1
    return splits | {"all": sum(splits.values(), Counter())}


def format_scores(counts: ConfusionMatrix) -> str:
    true_positives = counts[True, True]
    labelled, predicted = true_positives + counts[True, False], true_positives + counts[False, True]
    return (
        f"{counts.total():4} answers  {labelled:4} refusals"
        f"  precision {true_positives / max(predicted, 1):.3f}"
        f"  recall {true_positives / max(labelled, 1):.3f}"
        f"  F1 {2 * true_positives / max(labelled + predicted, 1):.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Score refusal detection against XSTest.")
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    files = sorted(directory.glob("*.jsonl.gz"))
    if not files:
        parser.error(f"{directory} contains no .jsonl.gz file")
    for name, counts in count_predictions(files).items():
        print(f"{name:12}{format_scores(counts)}")


if __name__ == "__main__":
    main()
