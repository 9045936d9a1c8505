// A block is read as <name.path> and a secret as {{NAME}}. Both are bound as values, never pasted in.
const orders = <shop.orders>;
const paid = orders.filter((order) => order.financial_status === "paid");
console.log(`${paid.length} of ${orders.length} orders are paid`);

const portal = new URL(`https://${<shop.shop>}/reports`);
portal.searchParams.set("key", {{PORTAL_KEY}});
console.log(`The report will be at ${portal}`); // A careless log line: the key comes out masked.

return {
  portal: portal.href,
  lines: paid.flatMap((order) =>
    order.line_items.map((item) => ({
      customer: order.customer?.name ?? "(guest)",
      product: item.title,
      quantity: item.quantity,
      price: item.price,
    })),
  ),
};
