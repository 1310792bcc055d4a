"""The gateway serves OpenAI's API, and places each request on real prefill and decode engines.

A request passes through these modules:

    routes           authenticates it, and finds its handler
    completions      checks its body (`bodies`), splits it into parts, and writes the answer
    relay            estimates its tokens (`prefixes`), waits for engines (`serving_cluster`), and retries
    protocols/       sends it to the prefill and the decode engine, through `engine_client`

`main` also starts the background tasks: `health`, `connectors`, `reporting`, and the uplink that feeds
`plan_store`.
"""
