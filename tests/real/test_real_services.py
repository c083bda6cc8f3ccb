"""A real Redis and a real PostgreSQL beside three tickets at once, each on its usual port."""

from glob import glob
from shutil import which

RUN_POSTGRES = "initdb -A trust -U postgres --no-sync -D /tmp/db\nexec postgres -D /tmp/db -k /tmp -F"
COUNT = (
    "echo $(redis-cli incr n; redis-cli save >/dev/null; psql -h localhost -U postgres -qAt "
    "-c 'create table if not exists t (n int); insert into t values (1)' -c 'select count(*) from t' 2>/dev/null)"
)


def test_each_agent_and_each_check_has_its_own_empty_redis_and_postgresql(home):
    folder = max(glob("/usr/lib/postgresql/*/bin"), default="") or which("initdb").rpartition("/")[0]
    services = {
        "redis": {"run": "redis-server --port 6379", "ready": "redis-cli ping"},
        "postgres": {"run": f"PATH={folder}:$PATH\n{RUN_POSTGRES}", "ready": "pg_isready -h localhost"},
    }
    home.configure({"services": services, "verify": f'[ "$({COUNT})" = "1 1" ]'})
    for name in "abc":
        home.drop(f"{name}.md", f"$ {COUNT} > {name}.out; {COUNT} >> {name}.out\n")
    home.run()
    for name in "abc":
        assert home.changed(f"{name}.md") == [f"{name}.out"]
        assert "+1 1\n+2 2\n" in home.task(f"{name}.md").text
    notes = [event["to"] for event in home.journal() if event.get("to") in ("4-working", "5-done")]
    assert notes.index("5-done") >= 3
