// Calls the server at the URL in argv[2] through LangServe's client, and prints the responses as JSON.
import { HumanMessage } from "@langchain/core/messages";
import { RemoteRunnable } from "@langchain/core/runnables/remote";

const [cove, rank] = ["cove", "rank"].map((path) => new RemoteRunnable({ url: `${process.argv[2]}/${path}` }));
const fruit = { instruction: "Alphabetical", items: ["pear", "apple", "fig"] };

async function collectChunks(stream) {
  const chunks = [];
  for await (const chunk of await stream) chunks.push(chunk);
  return chunks;
}

console.log(
  JSON.stringify({
    streamed: (await collectChunks(cove.stream("Name two capitals"))).map((chunk) => chunk.answer).join(""),
    invoked: (await cove.invoke([new HumanMessage("Name two capitals")])).answer,
    batched: (await cove.batch(["Name two capitals"]))[0].answer,
    ranked: (await collectChunks(rank.stream(fruit))).at(-1).items,
    refused: await cove.invoke({ drafts: "?" }).catch((error) => error.message),
  }),
);
