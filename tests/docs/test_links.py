import re

import pytest

from tests.docs.manual import (
    MANUAL_PAGES,
    PAGES,
    ROOT,
    compute_anchors,
    find_code_spans,
    get_page_id,
    parse_tokens,
)

DOCS_REFERRER_GLOBS = (
    "collectors/**/*.yaml",
    "helm/**/*.yaml",
    "helm/**/*.tpl",
    "dashboards/*.json",
    "sidecar/**/*.py",
    "sidecar/**/*.html",
)


def find_links(page):
    targets = (token.attrGet("href") or token.attrGet("src") for token in parse_tokens(page))
    return [target for target in targets if target and "://" not in target]


def is_resolvable(link, page):
    name, _, anchor = link.partition("#")
    target = (page.parent / name).resolve() if name else page
    return target.exists() and (not anchor or anchor in compute_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_and_anchors_resolve(page):
    assert [link for link in find_links(page) if not is_resolvable(link, page)] == []


def test_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    linked = {index.parent / link.partition("#")[0] for link in find_links(index)}
    assert set(MANUAL_PAGES) - linked == {index}


def test_docs_links_in_alerts_chart_and_source_resolve():
    texts = (path.read_text() for pattern in DOCS_REFERRER_GLOBS for path in ROOT.glob(pattern))
    documented = {
        link for text in texts for link in re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", text)
    }
    assert documented
    assert [link for link in documented if not is_resolvable(link, ROOT / "README.md")] == []


def test_documented_scripts_and_make_targets_exist():
    text = "\n".join(page.read_text() for page in PAGES)
    documented = re.findall(r"(?:make (e2e)-|-m (e2e|benchmarks)\.|(benchmarks)/)(\w+)", text)
    paths = {ROOT / "".join(directory) / name for *directory, name in documented}
    assert paths
    assert [path for path in paths if not (path.is_dir() or path.with_suffix(".py").exists())] == []
    targets = {
        span[5:] for page in PAGES for span in find_code_spans(page) if span.startswith("make ")
    }
    in_makefile = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {target for target in targets if not target.startswith("e2e-")} <= set(in_makefile)
