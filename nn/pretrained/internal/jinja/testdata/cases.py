"""Write cases.json: what Jinja2, as transformers sets it up, makes of the templates here. null is an error."""

import json
from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import _compile_jinja_template

HERE = Path(__file__).parent
SNIPPETS = [
    r"""{{ 'a\r\u00e9\x41\q\'' "\"" }}|{{ {'a': {'b': [1, 2.0, none, true, "it's\n\x00"]}} }}""",
    "a\r\n  {% if 1 %}\n b\n\t{%+ endif +%}\n {# c #}\n d {{- 1 -}} \n"
    " {% if 1 %}e{% endif %}  {% if 1 %}f{% endif %}\n",
    "{{ 1 % 0.1 }} {{ -1 % 0.1 }} {{ 7 % -3 }} {{ -6.0 % 3 }} {{ 6.0 % -3 }}",
    "{{ 1 // 0.1 }} {{ -1 // 0.1 }} {{ 7 // -2 }} {{ -7 // 2 }} {{ 7.5 // 2 }}",
    "{{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 2 ** 3 * 2 }} {{ 1 + 2 * 3 ~ '' if 0 else 1e20 }} {{ 'ab' * 2 }}",
    "{{ 1 < 2 < 2 }} {{ 0 or 'x' }} {{ 1 and [] }} {{ not 1 == 2 }} {{ 'b' not in 'abc' }} {{ 'a' in {'a': 1} }}",
    "{{ 'a  b c '.split() }}{{ ' a b c'.split(none, 1) }}{{ 'a,b,'.split(',') }}{{ 'a,b,c'.split(',', 1) }}",
    "{{ 'héllo'[1] }}{{ 'héllo'[-3:] }}{{ 'abcde'[::-2] }}{{ [1, 2, 3][5:0:-1] }}{{ ([1] + [2]).1 }}{{ [1][3] }}",
    "{{ 'aXa'.replace('a', 'bb', 1) }}{{ 'ab cD' | title }}{{ 'aB' | capitalize }}{{ 'xax'.strip('x').upper() }}",
    "{{ 'ab'.startswith(('x', 'a')) }}{{ 'ab'.endswith('xab') }}{{ 'abc'.find('c') }}{{ '-'.join('ab') }}",
    "{% set x = 1 %}{% for i in range(1, 9, 2) if i != 3 %}{% set x = x + i %}{{ x }}{{ loop.revindex }}"
    "{% if i == 5 %}{% continue %}{% endif %}{{ loop.previtem }},{% endfor %}{{ x }}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for k, v in {'b': 1, 'A': 2} | dictsort %}{{ k }}{{ v }}{% endfor %}",
    "{% set a, b = 1, 2 %}{% set c %} {{ b }} {% endset %}{{ c | trim | int + a }}{{ 'x' | int }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(3) }}",
    "{{ x | default('d') }}{{ '' | d('e', true) }}{{ x | length }}{{ {'a': 1}.get('b') }}{{ x is undefined }}",
    "{{ {'b': ['é😀<', {}], 'a': 0.5} | tojson(ensure_ascii=true, indent=1, sort_keys=true) }}",
    "{{ [1, {'a': none}] | tojson(separators=(',', ':')) }}{{ 'a\n\nb' | indent(2, true) }}",
    "{{ [0, 1, 2] | select | list }}{{ [1, 2, 3] | reject('odd') | first }}{{ [1, 2] | reverse | list | last }}",
    "{{ 1 is in [1] }}{{ 1 is not number }}{{ false is sameas false }}{{ strftime_now('%d %b %Y') | length }}",
    "{{ 'a' + 1 }}",
    "{{ 'a' + x }}",
    "{{ x.y }}",
    "{{ [].append(1) }}",
    "{{ 1 // 0 }}",
    "{% if 1 %}",
    "{{ (1 }}",
    "{% endfor %}",
]
TURNS = [
    ("system", " Be brief. "),
    ("user", "{{ 1 }} é?\n"),
    ("assistant", "<think>a</think>\n\nNo. "),
    ("user", "Why?"),
]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]
COMMON = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True, "tools": None}
TOOLS = [{"name": "tide", "arguments": {"port": "Brest", "days": [1, 2.5]}}]
VARIABLES = [
    {**COMMON, "messages": MESSAGES},
    {**COMMON, "messages": MESSAGES[1:2], "tools": TOOLS, "enable_thinking": False},
    {**COMMON, "messages": MESSAGES[2:]},
]


def render(source: str, variables: dict[str, Any]) -> str | None:
    """Return None if the template fails."""
    try:
        return str(_compile_jinja_template(source).render(**variables))
    except Exception:  # noqa: BLE001
        return None


if __name__ == "__main__":
    cases: list[dict[str, Any]] = [{"Source": s, "Text": render(s, {})} for s in SNIPPETS]
    for path in sorted(HERE.glob("*.jinja")):
        cases += [{"File": path.name, "Variables": v, "Text": render(path.read_text(), v)} for v in VARIABLES]
    lines = ",\n".join(json.dumps(case, ensure_ascii=False) for case in cases)
    (HERE / "cases.json").write_text(f"[\n{lines}\n]\n")
