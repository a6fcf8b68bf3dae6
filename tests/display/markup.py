"""Extracting text from rendered HTML."""

import html
import re


def strip_tags(markup):
    return html.unescape(re.sub(r"(?s)<style>.*?</style>|<.*?>", "", markup))


def get_element_texts(tag, markup):
    return [strip_tags(content) for content in re.findall(rf"(?s)<{tag}\b[^>]*>(.*?)</{tag}>", markup)]
