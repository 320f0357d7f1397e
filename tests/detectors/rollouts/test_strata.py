from random import Random

import numpy as np
import pytest

from modeltap.detectors.rollouts.sampling import Sample
from modeltap.detectors.rollouts.strata import Strata


def build_sample(hashes):
    return Sample(0, "", b"", np.array(hashes, "<u2").tobytes(), b"")


def test_later_requests_of_different_templates_share_no_stratum():
    random = Random(0)
    templates = [range(start, start + 20) for start in (100, 200, 300)]
    samples = [
        build_sample([*templates[index % 3], *random.sample(range(1000, 3000), 30)])
        for index in range(400)
    ]
    labelled = Strata.from_samples(samples[:96]).label_samples(samples)
    strata = [{sample.stratum for sample in labelled[index::3]} for index in range(3)]
    assert sum(map(len, strata)) == len(set.union(*strata))


@pytest.mark.parametrize("sample_count", [1, 50])
def test_identical_requests_make_one_stratum(sample_count):
    strata = Strata.from_samples([build_sample([1, 2])] * sample_count)
    labelled = strata.label_samples([build_sample([1, 2]), build_sample([9])])
    assert [sample.stratum for sample in labelled] == [0, 0]
