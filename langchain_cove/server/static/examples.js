// Inputs for the "Load an example" button, keyed by store name. The shop is fictional, and the draft contains two false claims.

const SHOP_SOURCES = [
  {
    name: "returns.md",
    text: `# Returns and refunds

Customers may return unused items in their original packaging within 30 days of delivery.

To start, go to Account > Orders and select "Start a return". A prepaid label is sent by email. Its $6.95 fee is deducted from the refund.

Refunds are issued within 5-7 business days after the warehouse receives the item.`,
  },
  {
    name: "shipping.md",
    text: `# Shipping

Orders are delivered to the United States and Canada only. Standard delivery is free on orders over $75.`,
  },
];
const QUESTION = "Can I return a tent? Do you ship abroad?";

export const EXAMPLES = {
  check: {
    query: QUESTION,
    draft: `You can return an unused tent within 60 days of delivery. We'll email you a prepaid label, and its $6.95 fee comes out of your refund.

We ship to the US and Canada. Every order comes with a free water bottle. Let me know if you need anything else!`,
  },
  ask: { query: QUESTION },
  sources: SHOP_SOURCES.map(({ name, text }) => ({ name, parts: [{ fragment: "", text }] })),
  rank: {
    instruction: "Oldest invention first",
    items: "Telephone\nPrinting press\nWorld Wide Web\nSteam engine\nWheel\nTransistor\nTelescope\nAeroplane",
  },
};
