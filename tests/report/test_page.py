"""The page in a real browser. `opened` fails a test on any request, console message or script error."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from anchorflow.model.words import ranked_words
from anchorflow.report.page import Provenance
from anchorflow.runs.records import Changes, Unexplained
from tests.support.browser import PHONE, chromium, opened
from tests.support.networks import draw_records, plant_network
from tests.support.reports import Scene, large_scene, model_of, planted_scene, with_changes

BOTH = {"time_column": "date", "by": "label"}
MARKUP = "</script></noscript><!--<img src=x onerror=alert(1)>\"'&amp;{{7*7}}"
# Each is the likeliest word of a topic, but for "war", which is only the fifth likeliest of topic 11.
WORDS = {(0, 0): "ward", (1, 4): "war", (1, 0): "tariff", (2, 0): "navy", (2, 1): "łódź", (3, 0): "healthcare"}
WORDS |= {(4, 0): "美国", (4, 1): "总统", (5, 0): "unconstitutionality"}
CHANGES = Changes(
    drift={10: 0.02, 11: 0.4},
    added=[15],
    retired=[3],
    themes=[Unexplained(share=0.01, words=["comet", "orbit"])],
    earlier_words={3: ["wheat", "barley"], 11: ["duty", "customs"]},
    successors={3: 12},
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def scene():
    """Topics 10 and 11 rise in 2023, topic 12 fades, topic 15 begins then, and 1990 has one document."""
    scene = planted_scene(n_documents=1500)
    words, main = list(scene.model.words), scene.mixes.argmax(axis=1)
    main[scene.mixes[:, 5] > 0.1] = 5
    for (topic, rank), word in WORDS.items():
        words[np.argsort(-scene.model.components[topic])[rank]] = word
    chance = np.array([0.7, 0.7, 0.1, 0.1, 0.1, 1])[main]
    late = np.random.default_rng(1).random(1500) < chance
    years = np.where(late, 2023, 2020 + np.arange(1500) % 3)
    years[np.flatnonzero(main == 2)[0]] = 1990
    texts = [
        "昨天美国总统发表讲话 " + text if topic == 4 else text
        for text, topic in zip(scene.table["text"].to_pylist(), main, strict=True)
    ]
    return replace(scene, model=with_changes(replace(scene.model, words=words), CHANGES)).with_columns(
        date=years, text=texts
    )


@pytest.fixture(scope="module")
def report(scene, tmp_path_factory):
    return scene.write_page(tmp_path_factory.mktemp("report"), Provenance("/secret/news/*.parquet"), **BOTH)


def listed_ids(page, within=".views"):
    return page.eval_on_selector_all(f"{within} [data-topic]", "found => found.map(each => Number(each.dataset.topic))")


def visit_views(page):
    for button in page.locator("nav button").all():
        button.dispatch_event("click")
        yield button.get_attribute("data-view")


def shown(page):
    return page.text_content("#detail .eyebrow")


def test_the_tree_is_listed_from_the_top_with_or_without_scripts(browser, scene, report):
    tree, ids = scene.model.tree, scene.model.topic_ids
    with opened(browser, report) as page:
        assert page.inner_text("h1") == "news"
        assert sorted(listed_ids(page)) == sorted([*tree.levels[0], *ids])
        group = listed_ids(page)[0]
        rows = tree.rows(group)
        assert (
            listed_ids(page, f'[data-topic="{group}"] + ul')
            == ids[rows][np.argsort(-scene.model.shares[rows])].tolist()
        )
        page.click(f'.views [data-topic="{group}"]')
        assert not set(ids[rows]) & set(listed_ids(page))
        assert shown(page) == f"group {group}"
    with opened(browser, report, java_script_enabled=False) as page:
        assert all(f"{topic} {scene.model.labels[topic]}" in page.inner_text("main") for topic in ids.tolist())
    assert "secret" not in report.read_text(encoding="utf-8")


def test_the_slider_ranks_words_as_the_command_line_does(browser, scene, report):
    model = scene.model
    with opened(browser, report, fragment="#topic-13") as page:
        for step, relevance in [(4, 0.6), (0, 1.0), (10, 0.0)]:
            page.fill("#slider", str(step))
            expected = ranked_words(model.components, model.shares, 16, relevance)[3]
            assert set(page.locator(".word-bars .label").all_inner_texts()) == {model.words[word] for word in expected}


def test_search_finds_forms_phrases_ids_and_flags_with_the_exact_word_first(browser, report):
    queries = {"tariffs": 11, "the navy": 12, "health-care": 13, "lodz": 12, "war": 11, "topic 14": 14, "new": 15}
    with opened(browser, report) as page:
        for query, topic in (queries | {"美国总统": 14}).items():
            page.fill("#search", query)
            assert next(found for found in listed_ids(page) if found < 16) == topic, query
        page.click('.views [data-topic="14"]')
        assert page.locator("blockquote").first.locator("mark").all_inner_texts()[0] == "美国总统"
        page.fill("#search", "nothing")
        assert page.inner_text("#matches") == "Found in 0 of 6 topics."


def test_trends_show_what_rose_fell_and_is_new_and_no_peak_of_one_document(browser, report):
    with opened(browser, report, fragment="#trends") as page:
        rose, fell, new = (listed_ids(page, section) for section in ("#rose", "#fell", "#new"))
        assert (sorted(rose), sorted(fell)[:2], new) == ([10, 11], [12, 13], [15])
        assert page.inner_text('#peaks [data-topic="11"] .caption').endswith("in 2023")
        assert "1990" not in page.inner_text("#peaks")


def test_any_two_groups_are_compared_with_both_figures(browser, scene, report):
    labels = scene.table["label"].to_numpy()
    with opened(browser, report, fragment="#groups") as page:
        page.select_option("#first", index=4)
        page.select_option("#second", index=1)
        assert (listed_ids(page, "#more-first")[0], listed_ids(page, "#more-second")[0]) == (14, 11)
        figures = [float(text[:-1]) / 100 for text in page.locator("#more-first b").all_inner_texts()[:2]]
        assert figures == pytest.approx([scene.mixes[labels == label, 4].mean() for label in (4, 1)], abs=0.02)
        expect(page.locator("#more-first small").first).to_contain_text("% to ")
        page.select_option("#second", "all the others")
        assert listed_ids(page, "#more-first") == [14]


def test_changes_show_new_and_retired_topics_old_words_and_themes(browser, scene, report):
    with opened(browser, report, fragment="#changes") as page:
        text = page.inner_text("#view-changes")
        assert all(part in text for part in ("Was: wheat, barley", "Was: duty, customs", "comet, orbit"))
        assert scene.model.labels[15] in text
        assert listed_ids(page) == [15, 12, 11, 10]
        page.click(".retired .link")
        assert shown(page) == "topic 12"


def test_back_returns_and_an_unknown_or_retired_id_says_so(browser, report):
    with opened(browser, report) as page:
        page.click('.views [data-topic="12"]')
        page.click('[data-view="map"]')
        expect(page.locator(".tile[aria-current]")).to_have_attribute("data-topic", "12")
        page.go_back()
        expect(page.locator('#view-list [data-topic="12"]')).to_have_attribute("aria-current", "true")
        page.go_back()
        assert page.url == report.as_uri()
        for topic, message in (99, "no topic with id 99"), (3, "retired"):
            page.evaluate(f"location.hash = 'topic-{topic}'")
            expect(page.locator("#notice")).to_contain_text(message)
            expect(page.locator("#detail h2")).to_have_count(0)


def test_every_view_works_by_keyboard_and_the_details_are_the_next_stop(browser, report):
    with opened(browser, report, color_scheme="dark") as page:
        for view in visit_views(page):
            page.locator(f'#view-{view} [tabindex="0"]').focus()
            page.keyboard.press("Home")
            if view == "map":
                page.keyboard.press("Enter")
            page.keyboard.press("ArrowDown")
            assert shown(page).split()[1] == page.evaluate("document.activeElement.dataset.topic"), view
            page.keyboard.press("Tab")
            expect(page.locator("#detail")).to_be_focused()
        for _ in range(4):
            page.press("#detail .trend", "ArrowLeft")
        assert page.inner_text(".readout").startswith("2020: ")
        page.keyboard.press("/")
        page.keyboard.type("topic 13")
        page.keyboard.press("Enter")
        assert shown(page) == "topic 13"
        page.keyboard.press("/")
        page.keyboard.type("new")
        page.keyboard.press("ArrowDown")
        expect(page.locator('.views [data-topic="15"]')).to_be_focused()


def test_on_a_phone_words_are_whole_and_a_topic_opens_over_the_list(browser, report):
    overflowing = "found => found.filter(each => each.scrollWidth > each.clientWidth + 1).length"
    with opened(browser, report, PHONE, has_touch=True) as page:
        row = page.locator('.views [data-topic="15"]')
        expect(page.locator("#detail")).to_be_hidden()
        for leave in (page.go_back, lambda: page.tap("#close")):
            row.tap()
            expect(page.locator("#detail blockquote")).to_have_count(4)
            assert page.eval_on_selector_all("#detail, #detail .label", overflowing) == 0
            assert (
                page.locator(".word-bars bdi", has_text="unconst").evaluate("word => word.getClientRects().length") == 1
            )
            leave()
            expect(page.locator("#detail")).to_be_hidden()
        expect(row).to_be_focused()
        page.locator(".about").first.tap()
        expect(page.locator("#detail .eyebrow")).to_contain_text("group")
        page.tap("#close")
        for _ in visit_views(page):
            assert page.eval_on_selector_all("html, .views .label, .tile", overflowing) == 0


def test_markup_stays_text_everywhere(browser, scene, tmp_path):
    changes = Changes(retired=[3], earlier_words={3: [MARKUP]}, themes=[Unexplained(share=0.1, words=[MARKUP])])
    names = dict.fromkeys([3, 12, *scene.model.tree.levels[0]], MARKUP)
    model = replace(
        with_changes(scene.model, changes), words=[MARKUP + word for word in scene.model.words], names=names
    )
    marked = {name: [f"{MARKUP}{value}" for value in scene.table[name].to_pylist()] for name in ("id", "text", "label")}
    scene = replace(scene, model=model).with_columns(**marked, **{"<s>by": marked["label"]})
    file = scene.write_page(tmp_path, Provenance("<s>corpus", {MARKUP: MARKUP}), by="<s>by", time_column="date")
    with opened(browser, file, fragment="#topic-12") as page:
        for selector in ("#detail h2", ".word-bars", "blockquote", "figcaption", "#detail .facts", "footer"):
            assert MARKUP in page.locator(selector).first.text_content()
        for view in visit_views(page):
            assert MARKUP in page.text_content(f"#view-{view}")
            assert page.locator("img, s").count() == 0
        page.fill("#search", "(<img [")
        assert page.locator("img").count() == 0


def test_causes_get_a_page(browser, tmp_path):
    network = plant_network(40, 4, priors=(0.1, 0.3), density=0.2)
    records, symptoms = draw_records(network, 300), np.array([f"s{number}" for number in range(40)])
    table = pa.table({"text": [symptoms[row > 0].tolist() for row in records.toarray()]})
    scene = Scene(model_of(network, symptoms.tolist(), range(4)), table, records, network.posteriors(records))
    with opened(browser, scene.write_page(tmp_path), fragment="#topic-2") as page:
        assert page.inner_text(".lede").startswith("4 causes in 300 records.")
        page.fill("#slider", "0")
        strongest = network.strengths[:, 2].argmax()
        first = page.locator(".word-bars .measure").first.inner_text().split()
        assert first == [symptoms[strongest], f"{network.strengths[strongest, 2]:.1%}"]
        assert list(visit_views(page)) == ["list", "map"]


def test_one_topic_in_one_period(browser, tmp_path):
    scene = planted_scene(n_documents=50)
    model = model_of(scene.model.fitted.take(np.array([0])), scene.model.words, [0])
    alone = replace(scene, model=model, mixes=np.ones((50, 1), np.float32)).with_columns(
        date=[2020] * 50, label=["a"] * 50
    )
    with opened(browser, alone.write_page(tmp_path, **BOTH)) as page:
        assert {view: listed_ids(page) for view in visit_views(page)} == {
            "list": [0],
            "trends": [0],
            "groups": [],
            "map": [0],
        }
        assert page.inner_text(".readout").startswith("2020: 100.0%")


def test_a_thousand_topics_stay_under_5_mb_and_any_is_four_clicks_away(browser, tmp_path):
    scene = large_scene(1000)
    file, tree = scene.write_page(tmp_path, period="year", **BOTH), scene.model.tree
    assert file.stat().st_size < 5_000_000
    clicks = [*tree.path(777), 777]
    assert len(clicks) <= 3
    with opened(browser, file) as page:
        for view in "list", "map":
            page.evaluate(f"location.hash = '{view}'")
            expect(page.locator(f"#view-{view} .item")).to_have_count(len(tree.levels[0]))
            for node in clicks:
                page.click(f'.views [data-topic="{node}"]')
            assert shown(page) == "topic 777"
        assert all(len(listed_ids(page)) < 200 for _ in visit_views(page))
        page.evaluate("location.hash = 'topic-5'")
        expect(page.locator('.views [data-topic="5"]')).to_be_in_viewport()
