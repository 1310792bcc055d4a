"""The gateway serves OpenAI's and Anthropic's APIs, and places each request on real engines.

A request passes through these modules:

    front/       authenticates it, reads its body, chooses its cluster and class, and writes the answer
    apis/        say where its API has the prompt, the usage and the errors
    tokens/      estimates its tokens, and how many of them are cached
    relay        waits for engines (`serving_cluster`), and retries while that is safe (`blame`)
    protocols/   sends it to those engines, as an `attempt`, through `engine_client`

`upstream` holds all that belongs to one cluster, and runs its background tasks: `health`, `model_cards`,
`connectors`, `reporting`, and the uplink that feeds `plan_store`.
"""
