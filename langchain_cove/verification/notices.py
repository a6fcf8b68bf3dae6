"""Fixed sentences that are added to an answer, by language. They are not model output, so they are not verified."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal, cast, get_args

from langchain_cove.language import detect_language

Notice = Literal["withheld", "unconfirmed", "truncated", "unchecked", "missing_text", "short_list", "stopped"]

# Each tuple follows the order of `Notice`. Counts are phrased (mostly after a colon) to avoid plural forms.
_TEXTS = {
    "en": (
        "I could not verify an answer to this.",
        "(not confirmed by the sources)",
        "The draft was cut off before its end.",
        "{} claims were left out unchecked.",
        "A correction could not be checked, so some text is missing.",
        "Only {} of the {} asked for could be verified.",
        "The rest could not be verified, so do not act on this answer alone.",
    ),
    "de": (
        "Ich konnte dazu keine Antwort bestätigen.",
        "(durch die Quellen nicht bestätigt)",
        "Der Entwurf wurde vor seinem Ende abgebrochen.",
        "Ungeprüft weggelassene Aussagen: {}.",
        "Eine Korrektur konnte nicht geprüft werden, daher fehlt Text.",
        "Bestätigte Einträge: nur {} von {}.",
        "Der Rest konnte nicht bestätigt werden. Verlassen Sie sich nicht allein auf diese Antwort.",
    ),
    "es": (
        "No he podido verificar una respuesta.",
        "(no confirmado por las fuentes)",
        "El borrador se interrumpió antes del final.",
        "Afirmaciones omitidas sin comprobar: {}.",
        "No se pudo comprobar una corrección, por lo que falta texto.",
        "Elementos verificados: solo {} de {}.",
        "No se pudo verificar el resto, así que no actúe basándose solo en esta respuesta.",
    ),
    "fr": (
        "Je n'ai pas pu vérifier de réponse à cette question.",
        "(non confirmé par les sources)",
        "Le brouillon a été interrompu avant la fin.",
        "Affirmations omises sans vérification : {}.",
        "Une correction n'a pas pu être vérifiée, il manque donc du texte.",
        "Éléments vérifiés : seulement {} sur {}.",
        "La suite n'a pas pu être vérifiée : ne vous fiez pas à cette seule réponse.",
    ),
    "it": (
        "Non ho potuto verificare una risposta.",
        "(non confermato dalle fonti)",
        "La bozza si è interrotta prima della fine.",
        "Affermazioni omesse senza verifica: {}.",
        "Non è stato possibile verificare una correzione, quindi manca del testo.",
        "Elementi verificati: solo {} su {}.",
        "Non è stato possibile verificare il resto: non basarsi solo su questa risposta.",
    ),
    "pt": (
        "Não foi possível verificar uma resposta.",
        "(não confirmado pelas fontes)",
        "O rascunho foi interrompido antes do fim.",
        "Afirmações omitidas sem verificação: {}.",
        "Não foi possível verificar uma correção, por isso falta texto.",
        "Itens verificados: apenas {} de {}.",
        "Não foi possível verificar o restante, por isso não se baseie apenas nesta resposta.",
    ),
    "nl": (
        "Ik kon hierop geen antwoord verifiëren.",
        "(niet bevestigd door de bronnen)",
        "Het concept is voor het einde afgebroken.",
        "Ongecontroleerd weggelaten beweringen: {}.",
        "Een correctie kon niet worden gecontroleerd, daarom ontbreekt er tekst.",
        "Geverifieerde items: slechts {} van de {}.",
        "De rest kon niet worden geverifieerd, dus vertrouw niet alleen op dit antwoord.",
    ),
    "sv": (
        "Jag kunde inte verifiera något svar på detta.",
        "(inte bekräftat av källorna)",
        "Utkastet avbröts före slutet.",
        "Påståenden som utelämnats utan kontroll: {}.",
        "En rättelse kunde inte kontrolleras, så viss text saknas.",
        "Verifierade poster: bara {} av {}.",
        "Resten kunde inte verifieras, så lita inte enbart på detta svar.",
    ),
    "pl": (
        "Nie udało się zweryfikować odpowiedzi.",
        "(niepotwierdzone w źródłach)",
        "Wersja robocza została przerwana przed końcem.",
        "Twierdzenia pominięte bez sprawdzenia: {}.",
        "Nie udało się sprawdzić poprawki, dlatego brakuje części tekstu.",
        "Zweryfikowane pozycje: tylko {} z {}.",
        "Nie udało się zweryfikować reszty, więc nie polegaj wyłącznie na tej odpowiedzi.",
    ),
    "ru": (
        "Не удалось проверить ответ на этот вопрос.",
        "(не подтверждено источниками)",
        "Черновик оборвался, не дойдя до конца.",
        "Утверждений пропущено без проверки: {}.",
        "Исправление не удалось проверить, поэтому часть текста отсутствует.",
        "Проверено пунктов: только {} из {}.",
        "Остальное проверить не удалось, поэтому не полагайтесь только на этот ответ.",
    ),
    "uk": (
        "Не вдалося перевірити відповідь на це запитання.",
        "(не підтверджено джерелами)",
        "Чернетка обірвалася, не дійшовши до кінця.",
        "Тверджень пропущено без перевірки: {}.",
        "Виправлення не вдалося перевірити, тому частина тексту відсутня.",
        "Перевірено пунктів: лише {} із {}.",
        "Решту не вдалося перевірити, тому не покладайтеся лише на цю відповідь.",
    ),
    "tr": (
        "Buna ilişkin bir yanıtı doğrulayamadım.",
        "(kaynaklarca doğrulanmadı)",
        "Taslak bitmeden kesildi.",
        "Denetlenmeden çıkarılan iddia sayısı: {}.",
        "Bir düzeltme denetlenemediği için metnin bir kısmı eksik.",
        "Doğrulanan öğeler: yalnızca {}/{}.",
        "Geri kalanı doğrulanamadı; yalnızca bu yanıta dayanarak hareket etmeyin.",
    ),
    "ar": (
        "لم أتمكن من التحقق من إجابة لهذا السؤال.",
        "(لم تؤكده المصادر)",
        "انقطعت المسودة قبل نهايتها.",
        "عدد العبارات المحذوفة دون تحقق: {}.",
        "تعذر التحقق من أحد التصحيحات، لذا ينقص جزء من النص.",
        "العناصر التي تم التحقق منها: {} فقط من {}.",
        "تعذر التحقق من البقية، فلا تعتمد على هذه الإجابة وحدها.",
    ),
    "hi": (
        "मैं इसके उत्तर की पुष्टि नहीं कर सका।",
        "(स्रोतों से पुष्टि नहीं हुई)",
        "मसौदा पूरा होने से पहले कट गया।",
        "बिना जाँच के छोड़े गए दावे: {}।",
        "एक सुधार की जाँच नहीं हो सकी, इसलिए कुछ पाठ छूट गया है।",
        "सत्यापित मदें: केवल {}/{}।",
        "बाकी हिस्से की पुष्टि नहीं हो सकी, इसलिए केवल इस उत्तर पर भरोसा न करें।",
    ),
    "id": (
        "Saya tidak dapat memverifikasi jawaban untuk ini.",
        "(tidak dikonfirmasi oleh sumber)",
        "Draf terpotong sebelum selesai.",
        "Klaim yang dihilangkan tanpa diperiksa: {}.",
        "Sebuah koreksi tidak dapat diperiksa, sehingga sebagian teks hilang.",
        "Butir yang terverifikasi: hanya {} dari {}.",
        "Sisanya tidak dapat diverifikasi, jadi jangan hanya mengandalkan jawaban ini.",
    ),
    "zh": (
        "我无法核实此问题的答案。",
        "（资料中未证实）",
        "草稿在结束前被截断。",
        "有 {} 条陈述未经核查，已略去。",
        "有一处更正无法核查，因此缺少部分内容。",
        "已核实的条目：仅 {}/{}。",
        "其余内容无法核实，请勿仅凭此回答行事。",
    ),
    "ja": (
        "この質問への回答は確認できませんでした。",
        "（資料では未確認）",
        "下書きは途中で切れています。",
        "{} 件の記述は未確認のため省きました。",
        "修正を確認できなかったため、一部の文が欠けています。",
        "確認できた項目は {}/{} 件のみです。",
        "残りは確認できませんでした。この回答だけで判断しないでください。",
    ),
    "ko": (
        "이 질문에 대한 답변을 확인할 수 없었습니다.",
        "(자료에서 확인되지 않음)",
        "초안이 끝나기 전에 잘렸습니다.",
        "확인하지 못해 제외한 내용: {}건.",
        "수정 내용을 확인할 수 없어 일부 문장이 빠졌습니다.",
        "확인된 항목: {}/{}개뿐입니다.",
        "나머지는 확인할 수 없었습니다. 이 답변만으로 판단하지 마십시오.",
    ),
}


def format_notice(notice: Notice, sample: str, *numbers: int) -> str:
    """Return `notice` in the language of `sample`, or in English if that language has no texts."""
    texts = _TEXTS.get(detect_language(sample.lstrip()), _TEXTS["en"])
    text = texts[get_args(Notice).index(notice)].format(*numbers)
    return _make_singular(text) if numbers == (1,) else text


def split_notices(text: str) -> Iterator[tuple[Notice | None, str]]:
    """Split `text` into `(notice, substring)` pairs, in any language. `notice` is None for the text between notices."""
    offset = 0
    for match in _compile_notice_pattern().finditer(text):
        yield None, text[offset : match.start()]
        yield cast(Notice, match.lastgroup), match[0]
        offset = match.end()
    yield None, text[offset:]


def _make_singular(text: str) -> str:
    return text.replace("claims were", "claim was")


@cache
def _compile_notice_pattern() -> re.Pattern[str]:
    """Return a pattern with one named group per `Notice`."""
    groups = []
    for notice, *templates in zip(get_args(Notice), *_TEXTS.values(), strict=True):
        variants = "|".join(map(re.escape, dict.fromkeys([*templates, *map(_make_singular, templates)])))
        groups.append(f"(?P<{notice}>{variants})".replace(re.escape("{}"), r"\d{1,6}"))
    return re.compile("|".join(groups))
