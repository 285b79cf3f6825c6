"""Stands for an export from a database: it makes up the sales of 40 shops, up to yesterday.

SHOPS_DAYS_AGO moves the last day back, so that several nights can be tried in one.
"""

import math
import os
import random
from datetime import date, timedelta

today = date.today()
last = today - timedelta(days=1 + int(os.environ.get("SHOPS_DAYS_AGO", "0")))
first = date(today.year - 2, 1, 1)
with open("sales.tmp", "w") as file:
    print("date,shop,promo,visitors,sales", file=file)
    for shop in range(1, int(os.environ.get("SHOPS", "40")) + 1):
        draw = random.Random(shop)
        size, growth = draw.uniform(200, 900), draw.uniform(0, 0.3)
        for number in range((last - first).days + 1):
            day, promo = first + timedelta(days=number), draw.random() < 0.1
            level = (
                growth * number / 365 + 0.2 * math.sin(number * math.tau / 365) + 0.3 * (day.weekday() == 5)
            )
            visitors = size * math.exp(level + draw.gauss(0, 0.1))
            sales = 12 * visitors * math.exp(0.25 * promo + draw.gauss(0, 0.12))
            print(f"{day},shop-{shop:02},{promo:d},{visitors:.0f},{sales:.2f}", file=file)
# A rename puts the file in place whole.
os.replace("sales.tmp", "sales.csv")
