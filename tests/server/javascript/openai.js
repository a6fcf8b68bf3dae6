// Calls the server at the URL in argv[2] through OpenAI's client, and prints the responses as JSON.
import OpenAI from "openai";

const client = new OpenAI({ baseURL: `${process.argv[2]}/v1`, apiKey: "secret", maxRetries: 0 });
const buildRequest = (content, options) => ({ model: "any", messages: [{ role: "user", content }], ...options });
const describeError = (error) => [error.constructor.name, error.status ?? null, error.code, error.param];
const { completions } = client.chat;

const usage = { stream_options: { include_usage: true } };
const parameters = { type: "object", properties: { country: { type: "string" } } };
const lookUp = { name: "look_up", parameters, parse: JSON.parse, function: () => "The capital of Mu is Ra." };
const tools = [{ type: "function", function: lookUp }];
const json_schema = { name: "answer", schema: { type: "object", properties: { fact: { type: "string" } } } };
const response_format = { type: "json_schema", json_schema };

console.log(
  JSON.stringify({
    created: await completions.create(buildRequest("Name two capitals")),
    streamed: await completions.stream(buildRequest("Name two capitals", usage)).finalChatCompletion(),
    toolAnswer: await completions.runTools(buildRequest("Use the tool", { tools, stream: true })).finalContent(),
    parsed: (await completions.parse(buildRequest("Reply in JSON", { response_format }))).choices[0].message.parsed,
    models: (await client.models.list()).data.map((model) => model.id),
    invalid: await completions.create(buildRequest("Hi", { logprobs: true })).catch(describeError),
    unauthorized: await client.withOptions({ apiKey: "wrong" }).models.list().catch(describeError),
  }),
);
