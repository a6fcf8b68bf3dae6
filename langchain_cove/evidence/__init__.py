"""Evidence for claims: a directory of documents, web search, a search agent, or any retriever or tool."""
