cat > cron.py <<'EOF'
import re
from datetime import datetime, time, timedelta

MONTHS = dict(zip("jan feb mar apr may jun jul aug sep oct nov dec".split(), range(1, 13)))
WEEKDAYS = dict(zip("sun mon tue wed thu fri sat".split(), range(7)))
FIELDS = [(0, 59, {}), (0, 23, {}), (1, 31, {}), (1, 12, MONTHS), (0, 7, WEEKDAYS)]


def parse(field, low, high, names):
    values = set()
    for part in field.lower().split(","):
        match = re.fullmatch(r"(?:\*|(\w+)-(\w+))(?:/(\d+))?|(\w+)", part)
        if not match:
            raise ValueError(part)
        ends = match[1] or match[4] or low, match[2] or match[4] or high
        first, last = (int(names.get(end, end)) for end in ends)
        if not low <= first <= last <= high:
            raise ValueError(part)
        values.update(range(first, last + 1, int(match[3] or 1)))
    return sorted(values)


def next_run(expression, after):
    fields = expression.split()
    minutes, hours, days, months, weekdays = (parse(f, *spec) for f, spec in zip(fields, FIELDS, strict=True))
    combine = all if "*" in (fields[2], fields[4]) else any
    for offset in range(9 * 366):
        day = after.date() + timedelta(offset)
        if day.month in months and combine([day.day in days, day.isoweekday() % 7 in {w % 7 for w in weekdays}]):
            for moment in (datetime.combine(day, time(hour, minute)) for hour in hours for minute in minutes):
                if moment > after:
                    return moment
    raise ValueError("never fires")
EOF
