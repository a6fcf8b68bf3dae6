"""Print the prompts of ragas's faithfulness and answer relevancy as JSON, with @INPUT@ as the placeholder."""

import json
import os
from importlib import import_module

os.environ["RAGAS_DO_NOT_TRACK"] = "true"
faithfulness = import_module("ragas.metrics._faithfulness")
relevancy = import_module("ragas.metrics._answer_relevance")


def build_template(prompt, example):
    text, example_json = prompt.to_string(example), example.model_dump_json(indent=4, exclude_none=True)
    assert text.count(example_json) == 1
    return text.replace(example_json, "@INPUT@")


statements = faithfulness.StatementGeneratorInput(question="?", answer="!")
verdicts = faithfulness.NLIStatementInput(context="?", statements=["!"])
print(
    json.dumps(
        {
            "statements": build_template(faithfulness.StatementGeneratorPrompt(), statements),
            "verdicts": build_template(faithfulness.NLIStatementPrompt(), verdicts),
            "question": build_template(
                relevancy.ResponseRelevancePrompt(), relevancy.ResponseRelevanceInput(response="!")
            ),
        }
    )
)
