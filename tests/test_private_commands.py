"""A command can name a private ticket from anywhere."""

import rig_slack


def test_a_retry_in_the_open_leaves_a_private_tickets_result_in_its_own_thread(home):
    with rig_slack.rig_on(home) as rig:
        chat = rig.server
        rig.begin()
        direct = chat.say(chat.ALICE, "Only us.\n$ echo new > a.txt; echo SALARIES", chat.DIRECT)
        chat.say(chat.ALICE, "/stop", chat.DIRECT, under=direct)
        rig.fetch()
        home.run()
        task_id = rig.files(direct)[0]["id"]
        retry = rig.ask(chat.BOB, f"/retry {task_id}")
        rig.fetch()
        home.run()
        assert rig.answers(retry) == [f"Trying task {task_id} again."]
        assert "SALARIES" in rig.answers(direct)[-1]
