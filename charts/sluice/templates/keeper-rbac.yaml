apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sluice.metadata" (list $ "keeper") | nindent 2 }}
---
# All that Sluice may do in Kubernetes: ask whose a token is.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sluice.clusterName" . }}
  labels: {{- include "sluice.selector" (list $ "keeper") | nindent 4 }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "sluice.clusterName" . }}
  labels: {{- include "sluice.selector" (list $ "keeper") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "sluice.clusterName" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "sluice.name" . }}-keeper, namespace: {{ quote .Release.Namespace }}}
