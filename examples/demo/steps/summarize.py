from collections import Counter
from decimal import Decimal

by_product, by_customer = Counter(), Counter()
for line in <paid.lines>:
    amount = Decimal(line["price"]) * line["quantity"]
    by_product[line["product"]] += amount
    by_customer[line["customer"]] += amount
print(f"{len(by_product)} products sold to {len(by_customer)} customers")

# This step may read no secret, but the one that came in the last step's result stays masked.
print("Passing on", <paid.portal>)

return {
    "portal": <paid.portal>,
    "revenue": sum(by_product.values()),
    "best_customer": by_customer.most_common(1)[0][0],
    "products": [{"product": name, "revenue": amount} for name, amount in by_product.most_common()],
}
