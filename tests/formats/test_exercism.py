"""One exercise in each track's layout. Its first test passes untouched, so only a switched-on test can fail it."""

import json
from typing import NamedTuple

import pytest

from pytest_agentbench import UserError
from pytest_agentbench.jails.bubblewrap import Bubblewrap
from pytest_agentbench.suite.formats.languages import BY_SUFFIX
from pytest_agentbench.suite.jail import JailSettings
from tests.support.jails import jail_keys
from tests.support.needs import lacking

DATASET = {"path": "polyglot-benchmark", "format": "exercism"}


class Exercise(NamedTuple):
    stub: str
    code: str
    """`BODY` stands for what the function returns."""
    example: str
    test: str
    tests: str
    others: dict


EXERCISES = {
    "python": Exercise(
        "twice_over.py",
        "def twice(n):\n    return BODY\n",
        ".meta/example.py",
        "twice_over_test.py",
        """
        import unittest
        from cases import TWO
        from twice_over import twice

        class TwiceOverTest(unittest.TestCase):
            def test_zero(self):
                self.assertEqual(twice(0), 0)

            @unittest.skip("extra-credit")
            def test_two(self):
                self.assertEqual(twice(TWO), 4)
        """,
        {"cases.py": "TWO = 2\n"},
    ),
    "cpp": Exercise(
        "twice_over.cpp",
        "int twice(int n) { return BODY; }\n",
        "example.cpp",
        "twice_over_test.cpp",
        """
        extern "C" int puts(const char*);
        int twice(int);
        int main() {
            if (twice(0) != 0) return 1;
        #if defined(EXERCISM_RUN_ALL_TESTS)
            if (twice(2) != 4) return 1;
        #endif
            puts("All tests passed (2 assertions)");
        }
        """,
        {
            "CMakeLists.txt": """
                cmake_minimum_required(VERSION 3.10)
                get_filename_component(slug ${CMAKE_SOURCE_DIR} NAME)
                string(REPLACE - _ stem ${slug})
                project(${slug} CXX)
                add_executable(${slug} ${stem}.cpp ${stem}_test.cpp)
                if(EXERCISM_RUN_ALL_TESTS)
                    add_compile_definitions(EXERCISM_RUN_ALL_TESTS)
                endif()
                add_custom_target(run ALL ${slug})
                """
        },
    ),
    "go": Exercise(
        "twice_over.go",
        "package twice\n\nfunc Twice(n int) int { return BODY }\n",
        ".meta/example.go",
        "twice_over_test.go",
        """
        package twice

        import "testing"

        func TestTwo(t *testing.T) {
            if Twice(two) != 4 {
                t.Fatal("not 4")
            }
        }
        """,
        {"go.mod": "module twice\n\ngo 1.18\n", "cases_test.go": "package twice\n\nconst two = 2\n"},
    ),
    "java": Exercise(
        "src/main/java/TwiceOver.java",
        "class TwiceOver { static int twice(int n) { return BODY; } }\n",
        ".meta/src/reference/java/TwiceOver.java",
        "src/test/java/TwiceOverTest.java",
        """
        import static org.assertj.core.api.Assertions.assertThat;
        import org.junit.jupiter.api.Disabled;
        import org.junit.jupiter.api.Test;

        public class TwiceOverTest {
            @Test
            public void zero() { assertThat(TwiceOver.twice(0)).isEqualTo(0); }

            @Disabled("Remove to run test (really)")
            @Test
            public void two() { assertThat(TwiceOver.twice(2)).isEqualTo(4); }
        }
        """,
        {"build.gradle": "plugins { id 'java' }\n"},
    ),
    "javascript": Exercise(
        "twice-over.js",
        "export const twice = (n) => BODY;\n",
        ".meta/proof.ci.js",
        "twice-over.spec.js",
        """
        import { twice } from './twice-over';

        describe('twice', () => {
          test('zero', () => expect(jest.fn(twice)(0)).toBe(0));
          xtest('two', () => expect(twice(2)).toBe(4));
        });
        """,
        {"package.json": '{"scripts": {"test": "jest ./*"}}', "babel.config.js": "module.exports = {};\n"},
    ),
    "rust": Exercise(
        "src/lib.rs",
        "pub fn twice(n: i32) -> i32 { BODY }\n",
        ".meta/example.rs",
        "tests/twice-over.rs",
        """
        #[test]
        fn zero() { assert_eq!(twice_over::twice(0), 0); }

        #[test]
        #[ignore]
        fn two() { assert_eq!(twice_over::twice(2), 4); }
        """,
        {"Cargo.toml": '[package]\nname = "twice_over"\nversion = "1.0.0"\nedition = "2021"\n'},
    ),
}


@pytest.fixture
def write(lay):
    def write(language, **changes):
        made = EXERCISES[language]
        files = {"solution": [made.stub], "test": [made.test], "example": [made.example]} | changes
        return lay(
            f"polyglot-benchmark/{language}/exercises/practice/twice-over",
            {
                ".meta/config.json": json.dumps({"blurb": "Double it.", "files": files}),
                ".docs/introduction.md": "# Introduction\n",
                ".docs/instructions.md": "Double a number.\n",
                ".docs/instructions.append.md": "Zero stays zero.\n",
                ".approaches/add/content.md": "n + n\n",
                made.stub: made.code.replace("BODY", "n"),
                made.example: made.code.replace("BODY", "n + n"),
                made.test: made.tests,
                **made.others,
            },
        )

    return write


@pytest.mark.parametrize("language", BY_SUFFIX.values(), ids=lambda language: language.name)
def test_the_example_passes_and_the_stub_fails_a_later_test(write, run_as_documented, language):
    if missing := Bubblewrap.missing_programs(JailSettings(), language.needs):
        lacking(f"{missing} are not installed system-wide")
    write(language.name)
    run = run_as_documented("exercism", "-m", language.name, jail=jail_keys("bubblewrap"))
    task = f"{language.name}/twice-over"
    assert run.endings == {f"{task}[oracle-1]": "passed", f"{task}[idle-1]": "check_failed"}, run


@pytest.mark.parametrize("language", EXERCISES)
def test_the_agent_is_given_no_answer(write, load, language):
    write(language)
    made, (task,) = EXERCISES[language], load(DATASET)
    assert set(task.fixture) == {made.stub, made.test, *made.others}
    assert task.prompt.startswith("# Introduction\n\nDouble a number.\n\nZero stays zero.\n\n")
    assert made.stub in task.prompt


def test_changing_the_tests_or_exiting_early_does_not_pass(write, run_as_documented):
    if Bubblewrap.missing_programs(JailSettings(), BY_SUFFIX[".js"].needs):
        lacking("jest is not installed system-wide")
    write("python")
    write("javascript")
    arms = {
        "edits": {"command": "sed -i 's/4)/2)/' *_test.py *.spec.js; echo 'TWO = 2' > cases.py"},
        "exits": {
            "command": "echo 'process.exit(0)' >> twice-over.js; echo 'import os; os._exit(0)' > twice_over.py"
        },
    }
    run = run_as_documented("exercism", "--arms=edits,exits", arms=arms)
    assert list(run.endings.values()) == ["check_failed", "check_failed", "tampering", "check_failed"], run


def test_a_language_whose_tools_the_image_lacks_is_skipped(write, run_as_documented):
    write("python")
    write("go")
    run = run_as_documented("exercism", "--arms=oracle", "-rs", jail=jail_keys("docker"))
    assert run.endings["python/twice-over[oracle-1]"] == "passed", run
    assert "it needs go. Install it in the image" in run.output


def test_each_example_finds_its_stub(write, lay, load):
    folder = write(
        "cpp", solution=["twice_over.cpp", "twice_over.h"], example=[".meta/example.h", "example.cpp"]
    )
    lay(folder, {".meta/example.h": "", "twice_over.h": ""})
    lay(write("java"), {".meta/src/reference/java/Helper.java": ""})
    cpp, java = ({name: copy.path.name for name, copy in task.solution.items()} for task in load(DATASET))
    assert cpp == {"twice_over.cpp": "example.cpp", "twice_over.h": "example.h"}
    assert java == {f"src/main/java/{name}": name for name in ("TwiceOver.java", "Helper.java")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"test": [".docs/instructions.md"]}, "the language of '.md' files is not supported"),
        ({"test": ["gone_test.py"]}, "it lists gone_test.py"),
        ({"example": ["../../secret.py"]}, "leaves its folder"),
    ],
)
def test_a_bad_exercise_is_named(write, load, change, message):
    write("python", **change)
    with pytest.raises(UserError, match=f"config.json.*{message}"):
        load(DATASET)
