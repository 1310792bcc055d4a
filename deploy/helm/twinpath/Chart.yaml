apiVersion: v2
name: twinpath
description: A digital-twin control plane for LLM serving clusters, with its agents and its gateway
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
