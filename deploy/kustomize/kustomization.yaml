# Adds kubewake to a provider's pod. Copy this folder, and change the five things that are marked.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - provider.yaml # 1. The provider's own manifests.
  - rbac.yaml # 2. What `kubewake rbac` prints for the rules and the provider's service account.

patches:
  - path: sidecar.yaml # 3. In it, the name and namespace of the provider's Deployment.

configMapGenerator:
  - name: kubewake-rules
    namespace: provider-system # 4. That namespace again, and your rules.
    files: [move.rules.yaml]
    # With a hash in the name, each change of the rules would restart the provider.
    options: {disableNameSuffixHash: true}

images:
  - {name: kubewake, newName: kubewake, newTag: local} # 5. Where you pushed the image.
