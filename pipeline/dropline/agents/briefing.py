"""An assignment as the text that every kind of agent reads."""

from dropline.agents.protocol import Assignment
from dropline.task.inputs import Input
from dropline_prompts import Prompts


def describe_input(prompts: Prompts, said: Input) -> str:
    return prompts.render("input", input=said)


def describe_assignment(prompts: Prompts, task: Assignment) -> str:
    earlier = [describe_input(prompts, said) for said in task.earlier]
    news = [describe_input(prompts, said) for said in task.news]
    return prompts.render("assignment", task=task, earlier=earlier, news=news)
