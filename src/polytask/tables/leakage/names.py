"""Reads hints from a column's name. They are never enough alone, and a name in another language gives none."""

import re

ID_WORDS = {"id", "ids", "uid", "uuid", "guid", "identifier", "mrn"}
FILLERS = {"code", "key", "name", "no", "nr", "num", "number"}  # these end the names of counts and categories too
INDIVIDUALS = {
    *("subject", "patient", "participant", "person", "respondent", "speaker", "student", "employee", "player"),
    *("user", "customer", "client", "account", "household", "session", "device", "machine", "animal"),
}
ORDINARY = {
    *("age", "year", "month", "week", "weekday", "day", "hour", "minute", "date", "time"),
    *("city", "town", "county", "state", "province", "region", "country", "zip", "zipcode", "postcode", "postal"),
    *("occupation", "job", "industry", "education", "language", "department", "brand"),
    *("category", "class", "type", "status", "level", "grade", "count"),
}


def names_individuals(name: str) -> bool:
    """Matches names such as `subject#`, `userid` or `PatientNo`."""
    return _last_noun(name) in INDIVIDUALS


def names_ordinary_values(name: str) -> bool:
    """Matches names such as `patient_age` or `city_id`."""
    return _last_noun(name) in ORDINARY


def names_an_id(name: str) -> bool:
    has_id_word = not ID_WORDS.isdisjoint(_words(name)) or name.endswith("编号")
    return names_individuals(name) or (has_id_word and not names_ordinary_values(name))


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())


def _last_noun(name: str) -> str:
    nouns = [word for word in _words(name) if word not in ID_WORDS | FILLERS]
    return nouns[-1].removesuffix("id") if nouns else ""
