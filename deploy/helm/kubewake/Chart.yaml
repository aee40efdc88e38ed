apiVersion: v2
name: kubewake
description: Wakes Kubernetes controllers that would miss a change
type: application
version: 0.1.0
appVersion: 0.1.0
