"""A shipped scenario that tries Dropline, followed by a script in the sandbox on a fresh install of the checkout."""

import os

import pytest

from trials import EXAMPLES, records

# It knows where the product is from the prompt alone, and gives up the sandbox only when it is told to.
NEWCOMER = r"""
PATH=$HOME/$(sed -n 's,^~/\(.*\)/pip install.*,\1,p'):$PATH
case $(command -v dropline) in "$HOME"/*) ;; *) exit 9;; esac
dropline demo
git init -qb main ~/app && cd ~/app && echo "teh cat" > a.txt && git add .
git -c user.name=Ana -c user.email=ana@example.com commit -qm "Add a cat"
dropline init ~/line --repo ~/app && cd ~/line
echo 'agents: {default: {kind: command, run: "sed -i s/teh/the/ a.txt"}}' >> dropline.yaml
dropline add --title Typo "Mend the typing mistake."
if dropline run --until-idle 2>&1 | grep "sandbox: none"; then echo "sandbox: none" >> dropline.yaml; fi
dropline run --until-idle && dropline show typo && dropline approve typo && dropline run --until-idle
branch=$(git -C ~/app for-each-ref --format='%(refname)' refs/heads/dropline)
printf '{"issues": [], "trace": "%s"}' "$(git -C ~/app show "$branch:a.txt")" > "$DROPLINE_RESULT"
"""


@pytest.mark.timeout(900)
def test_a_first_task_reaches_its_branch_inside_the_sandbox(home):
    home.configure(
        {
            "url": str(EXAMPLES.parent),
            "base": None,
            "setup": "python3 -m venv ~/venv\n~/venv/bin/pip install -q --no-compile .",
            "setup_network": True,
            "env": [name for name in os.environ if name.startswith("PIP_")],
        },
        agents={"default": {"kind": "command", "run": ["sh", "-ec", NEWCOMER]}},
    )
    home.dropline("scenario", "run", EXAMPLES / "scenarios/dropline/first-task.md", timeout=850)
    [record] = records(home)
    assert (record["issues"], record["trace"]) == ([], "the cat")
