apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: $NAME
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:$RESOURCES
    excludeResourceRules:$EXCLUDED
  matchConditions:
  - name: is-kubewake
    expression: >-
      $IS_KUBEWAKE
  # kubewake is never granted `update`. An account that has it is shared with a controller, which must not be limited.
  - name: may-only-patch
    expression: >-
      !authorizer.requestResource.check("update").allowed()
  variables:
  - name: keys
    expression: >-
      $KEYS
  - name: before
    expression: dyn(oldObject)
  - name: after
    expression: dyn(object)
  - name: annotationsBefore
    expression: variables.before.metadata.?annotations.orValue({})
  - name: annotationsAfter
    expression: variables.after.metadata.?annotations.orValue({})
  validations:
  - expression: >-
      variables.before.all(k, k in variables.after) &&
      variables.after.all(k, k == "metadata" || k in variables.before && variables.before[k] == variables.after[k])
    reason: Forbidden
    message: this account may change only kubewake's annotation; a controller that shares it needs the verb `update`
  # The server itself may change the generation, the managers and the version when an annotation is written.
  - expression: >-
      variables.before.metadata.all(k, k in ["annotations", "managedFields"] || k in variables.after.metadata) &&
      variables.after.metadata.all(k, k in ["annotations", "generation", "managedFields", "resourceVersion"] ||
      k in variables.before.metadata && variables.before.metadata[k] == variables.after.metadata[k])
    reason: Forbidden
    message: this account may change no metadata but kubewake's annotation; a controller that shares it needs the verb `update`
  - expression: >-
      variables.annotationsBefore.all(k, k in variables.keys || k in variables.annotationsAfter) &&
      variables.annotationsAfter.all(k, k in variables.keys ||
      k in variables.annotationsBefore && variables.annotationsBefore[k] == variables.annotationsAfter[k])
    reason: Forbidden
    messageExpression: >-
      "this account may change no annotation but " + variables.keys.join(" and ") + "; `kubewake rbac` prints the policy for others"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: $NAME
spec:
  policyName: $NAME
  validationActions: [Deny]
