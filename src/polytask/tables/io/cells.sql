-- How people spell numbers, truth values and dates. Each reader gives NULL for text that it does not know.

CREATE MACRO is_missing(c) AS
    list_contains(@MISSING, lower(c))
    OR regexp_full_match(c, '#(N/A|NA|NV|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|WERT!)');

CREATE MACRO as_boolean(c) AS CASE
    WHEN list_contains(@TRUE, rtrim(lower(c), '.')) OR c = '1.0' THEN true
    WHEN list_contains(@FALSE, rtrim(lower(c), '.')) OR c = '0.0' THEN false END;

-- Full-width digits, typographic minus signs and spaces, currency signs, (12) and 12- for -12.
CREATE MACRO plain_digits(c) AS
    regexp_replace(regexp_replace(regexp_replace(
        translate(c, '０１２３４５６７８９．，－−–’' || chr(160) || chr(8239) || chr(8201), '0123456789.,---''   '),
        ' ?[$€£¥￥₹%] ?', ''), '^\((.*)\)$', '-\1'), '^([^-]*)-$', '-\1');

CREATE MACRO percent(c) AS CASE WHEN ends_with(c, '%') THEN 100 ELSE 1 END;

CREATE MACRO as_point_number(c) AS CASE
    WHEN contains(c, '_') THEN NULL
    WHEN try_cast(c AS DOUBLE) IS NOT NULL THEN nullif(try_cast(c AS DOUBLE), 'nan'::DOUBLE)
    WHEN regexp_full_match(plain_digits(c), '[+-]?([1-9]\d{0,2}((,\d\d)*,\d{3}|(,\d{3})+|([ '']\d{3})+)|\d*)(\.\d*)?([eE][+-]?\d+)?')
    THEN try_cast(translate(plain_digits(c), ', ''', '') AS DOUBLE) / percent(c) END;

CREATE MACRO as_comma_number(c) AS CASE
    WHEN regexp_full_match(c, '-?\d+(,\d+)?') THEN replace(c, ',', '.')::DOUBLE
    WHEN isinf(try_cast(c AS DOUBLE)) THEN try_cast(c AS DOUBLE)
    WHEN regexp_full_match(plain_digits(c), '[+-]?([1-9]\d{0,2}([. '']\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?')
    THEN try_cast(translate(plain_digits(c), ',. ''', '.') AS DOUBLE) / percent(c) END;

-- Year first. A time with an offset becomes UTC.
CREATE MACRO as_iso_date(c) AS CASE
    WHEN regexp_full_match(c, '\d{4}-\d\d-\d\d') THEN try_cast(c AS TIMESTAMP)
    WHEN regexp_matches(c, '^\d{4}[-/.年]\d\d?[-/.月]\d\d?日?($|[ T]\d)')
    THEN try_cast(regexp_replace(c, '^(\d+)\D(\d+)\D(\d+)日?', '\1-\2-\3') AS TIMESTAMPTZ)::TIMESTAMP END;

CREATE MACRO has_date_shape(c) AS
    regexp_matches(c, '^(\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d|\d\d?\.\d\d?\.\d{4}|\d\d?\.?[- ][A-Za-z]{3,9}\.?[- ]\d\d|[A-Za-z]{3,9}\.? \d\d?,? \d{4})');

CREATE MACRO slashed(c) AS regexp_replace(c, '^(\w+)[-/., ]+(\w+)[-/., ]+(\d+),?', '\1/\2/\3');

CREATE MACRO as_dmy_date(c) AS
    coalesce(as_iso_date(c), CASE WHEN has_date_shape(c) THEN try_strptime(slashed(c), @DMY) END);

CREATE MACRO as_mdy_date(c) AS
    coalesce(as_iso_date(c), CASE WHEN has_date_shape(c) THEN try_strptime(slashed(c), @MDY) END);

-- Dates as mail, logs and letters have them: "Mon, 2 Jan 2023 15:04:05 +0100", "Monday, January 2nd, 2023 at 3:04pm".
CREATE MACRO without_weekday(c) AS trim(regexp_replace(c,
    '(?i)^(@WEEKDAYS)\.?,? (the |den |- )?|(,| -)? \(?(@WEEKDAYS)\.?\)?( |$)| ?(星期|周).| ?[(（][月火水木金土日][)）]', ' '));

CREATE MACRO without_zone(c) AS regexp_replace(c, '(:\d\d(\.\d+)?( ?[AaPp][Mm])?) ?(GMT|UTC|Z|[ECMP][SD]T|CES?T)?([+-]\d\d:?\d\d)?( \(.*\))?( \d{4})?$', '\1\7');

CREATE MACRO zone_offset(c) AS to_minutes(coalesce(list_transform(
    [regexp_extract(c, ':\d\d(?:\.\d+)?(?: ?[AaPp][Mm])? ?(?:GMT|UTC)?([+-])(\d\d):?(\d\d)', ['sign', 'hours', 'minutes'])],
    lambda zone: try_cast(zone.sign || '1' AS INT) * (60 * try_cast(zone.hours AS INT) + try_cast(zone.minutes AS INT)))[1],
    60 * MAP {'EDT': -4, 'EST': -5, 'CDT': -5, 'CST': -6, 'MDT': -6, 'MST': -7, 'PDT': -7, 'PST': -8, 'CET': 1, 'CEST': 2}[
        regexp_extract(c, '[ECMP][SD]T|CES?T')], 0));

CREATE MACRO plain_date(c) AS
    regexp_replace(regexp_replace(regexp_replace(regexp_replace(regexp_replace(
        without_zone(without_weekday(regexp_replace(c, '[\s\pZ]+', ' ', 'g'))),
        '(\d)(st|nd|rd|th)( of)? ', '\1 '), '(\d)(st|nd|rd|th),|,? at( \d)|(Sep)t\b', '\1\3\4', 'g'),
        '(\d)([AaPp][Mm])$', '\1 \2'), '^(\d\d? \pL+),', '\1'),
        '^(\pL+ \d\d?) ([\d:.]+) (\d{4})$', '\1 \3 \2');

-- A lambda has its argument worked out once, where a macro would repeat it.
CREATE MACRO as_worded_dmy_date(c) AS list_transform([plain_date(c)], lambda d: as_dmy_date(d))[1] - zone_offset(c);

CREATE MACRO as_worded_mdy_date(c) AS list_transform([plain_date(c)], lambda d: as_mdy_date(d))[1] - zone_offset(c);

-- For a column known to hold dates: spreadsheet serials, 20240131, Unix seconds and Unix milliseconds.
CREATE MACRO number_as_date(x) AS CASE
    WHEN x BETWEEN 10000 AND 99999 THEN make_timestamp(round((x - 25569) * 86400)::BIGINT * 1000000)
    WHEN x BETWEEN 19000101 AND 22000101 THEN try_strptime(x::BIGINT::VARCHAR, '%Y%m%d')
    WHEN x BETWEEN 1e8 AND 1e10 THEN make_timestamp((x * 1e6)::BIGINT)
    WHEN x BETWEEN 1e11 AND 1e13 THEN make_timestamp((x * 1e3)::BIGINT) END;

-- Seconds, from a duration as pandas or Python prints it (2 days 03:04:05), an ISO one (P2DT3H), or a time of day.
CREATE MACRO part_of(c, pattern) AS coalesce(try_cast(regexp_extract(c, pattern, 1) AS DOUBLE), 0);

CREATE MACRO as_seconds(c) AS CASE
    WHEN regexp_full_match(c, '-?\d+ days?|(-?\d+ days?,? \+?|-?)\d+:[0-5]\d:[0-5]\d(\.\d+)?')
    THEN 86400 * part_of(c, '^(-?\d+) day') + (CASE WHEN regexp_matches(c, '^-\d+:') THEN -1 ELSE 1 END)
        * (3600 * part_of(c, '(\d+):') + 60 * part_of(c, ':(\d+):') + part_of(c, ':([\d.]+)$'))
    WHEN regexp_full_match(c, '-?P(\d+D)?T(\d+H)?(\d+M)?([\d.]+S)?') AND NOT ends_with(c, 'T') OR regexp_full_match(c, '-?P\d+D')
    THEN (CASE WHEN starts_with(c, '-') THEN -1 ELSE 1 END)
        * (86400 * part_of(c, '(\d+)D') + 3600 * part_of(c, '(\d+)H') + 60 * part_of(c, '(\d+)M') + part_of(c, '([\d.]+)S')) END;

CREATE MACRO number_as_boolean(x) AS CASE WHEN x = 1 THEN true WHEN x = 0 THEN false END;
