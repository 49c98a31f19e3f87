"""The page in a real browser. `opened` fails a test on any request, console message or script error."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from anchorflow.model.words import ranked_words
from anchorflow.report.page import Provenance
from tests.support.browser import PHONE, chromium, opened
from tests.support.networks import draw_records, plant_network
from tests.support.reports import Scene, model_of, planted_scene

BOTH = {"time_column": "date", "by": "label"}
MARKUP = "</script><!--<img src=x onerror=alert(1)>\"'&amp;{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def scene():
    return planted_scene()


@pytest.fixture(scope="module")
def report(scene, tmp_path_factory):
    provenance = Provenance("/secret/news/*.parquet", drift={10: 0.02, 11: 0.4}, added=[15], retired=[3])
    return scene.write_page(tmp_path_factory.mktemp("report"), provenance, **BOTH)


def listed_ids(page, selector="#list .row:visible"):
    return page.eval_on_selector_all(selector, "found => found.map(each => Number(each.dataset.topic))")


def visit_views(page):
    for button in page.locator("nav button").all():
        button.dispatch_event("click")
        yield button.get_attribute("data-view")


def test_topics_are_listed_by_share_with_or_without_scripts(browser, scene, report):
    for scripts in (True, False):
        with opened(browser, report, java_script_enabled=scripts) as page:
            assert page.locator("#list .id").all_inner_texts() == [str(10 + t) for t in np.argsort(-scene.model.shares)]
            assert page.inner_text("h1") == "news"
    assert "secret" not in report.read_text(encoding="utf-8")


def test_slider_and_search(browser, scene, report):
    model = scene.model
    with opened(browser, report, fragment="#topic-13") as page:
        for step, relevance in [(4, 0.6), (0, 1.0), (10, 0.0)]:
            page.fill("#slider", str(step))
            expected = ranked_words(model.components, model.shares, 16, relevance)[3]
            assert page.locator(".word-bars .label").all_inner_texts() == [model.words[word] for word in expected]
        page.fill("#search", model.anchors[2].upper())
        assert listed_ids(page) == [12]
        assert page.inner_text("#list mark") == model.anchors[2]
        page.fill("#search", "nothing")
        assert page.inner_text("#matches") == "Found in 0 of 6 topics."
        page.fill("#search", "")
        assert listed_ids(page) == (10 + np.argsort(-model.shares)).tolist()


def test_every_view_chooses_topics_by_keyboard(browser, report):
    with opened(browser, report, color_scheme="dark") as page:
        views = []
        for view in visit_views(page):
            views.append(view)
            first, second = listed_ids(page, f"#{view} [data-topic]")[:2]
            page.locator(f"#{view} [data-topic]").first.press("Enter")
            assert page.text_content("#detail .eyebrow") == f"topic {first}"
            page.keyboard.press("ArrowDown")
            assert page.text_content("#detail .eyebrow") == f"topic {second}"
        assert views == ["list", "trends", "groups", "map", "tree", "changes"]
        assert listed_ids(page, "#changes [data-topic]") == [11, 10]
        for _ in range(48):
            page.press("#detail .trend", "ArrowLeft")
        assert page.inner_text(".readout").startswith("2020-01: ")
        page.keyboard.press("/")
        expect(page.locator("#search")).to_be_focused()


def test_on_a_phone_nothing_overflows_and_a_topic_opens_over_the_list(browser, report):
    with opened(browser, report, PHONE, has_touch=True) as page:
        row = page.locator("#list .row").nth(1)
        expect(page.locator("#detail")).to_be_hidden()
        row.tap()
        expect(page.locator("#detail blockquote")).to_have_count(3)
        assert page.eval_on_selector("#detail", "detail => detail.scrollWidth <= detail.clientWidth")
        page.tap("#close")
        expect(row).to_be_focused()
        for _ in visit_views(page):
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_markup_stays_text_everywhere(browser, scene, tmp_path):
    model = replace(scene.model, words=[MARKUP + word for word in scene.model.words], names={12: MARKUP})
    marked = {name: [f"{MARKUP}{value}" for value in scene.table[name].to_pylist()] for name in ("id", "text", "label")}
    provenance = Provenance("<b>corpus", {MARKUP: MARKUP}, themes=[[MARKUP]])
    scene = replace(scene, model=model).with_columns(**marked, **{"<b>by": marked["label"]})
    with opened(browser, scene.write_page(tmp_path, provenance, by="<b>by"), fragment="#topic-12") as page:
        for selector in ("#detail h2", ".word-bars", "blockquote", "figcaption", "#detail .facts", "footer"):
            assert MARKUP in page.locator(selector).first.text_content()
        for view in visit_views(page):
            assert MARKUP in page.text_content(f"#{view}")
            assert page.locator("img, b").count() == 0


def test_causes_get_a_page(browser, tmp_path):
    network = plant_network(40, 4, priors=(0.1, 0.3), density=0.2)
    records, symptoms = draw_records(network, 300), np.array([f"s{number}" for number in range(40)])
    table = pa.table({"text": [symptoms[row > 0].tolist() for row in records.toarray()]})
    scene = Scene(model_of(network, symptoms.tolist(), range(4)), table, records, network.posteriors(records))
    with opened(browser, scene.write_page(tmp_path), fragment="#topic-2") as page:
        assert page.inner_text(".lede").startswith("4 causes in 300 records.")
        page.fill("#slider", "0")
        strongest = network.strengths[:, 2].argmax()
        shown = page.locator(".word-bars .measure").first.inner_text().split()
        assert shown == [symptoms[strongest], f"{network.strengths[strongest, 2]:.1%}"]
        assert list(visit_views(page)) == ["list", "map", "tree"]


def test_one_topic_in_one_period(browser, scene, tmp_path):
    model = model_of(scene.model.fitted.take(np.array([0])), scene.model.words, [0])
    alone = replace(scene, model=model, mixes=np.ones((600, 1), np.float32)).with_columns(date=[2020] * 600)
    with opened(browser, alone.write_page(tmp_path, **BOTH)) as page:
        for view in visit_views(page):
            assert set(listed_ids(page, f"#{view} [data-topic]")) == {0}
        assert page.inner_text(".readout").startswith("2020: 100.0%")


def test_two_hundred_topics_with_the_most_periods_and_groups_stay_under_5_mb(browser, tmp_path):
    scene = planted_scene(n_topics=200, n_words=30_000, n_documents=3000)
    scene = scene.with_columns(date=[1700 + row % 300 for row in range(3000)], label=np.arange(3000) % 100)
    file = scene.write_page(tmp_path, period="year", **BOTH)
    assert file.stat().st_size < 5_000_000
    with opened(browser, file) as page:
        assert {view: page.locator(f"#{view} [data-topic]").count() for view in visit_views(page)} == {
            **dict.fromkeys(["list", "trends", "map", "tree"], 200),
            "groups": 180,
        }
