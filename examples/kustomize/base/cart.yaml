apiVersion: apps/v1
kind: Deployment
metadata:
  name: cart
spec:
  selector:
    matchLabels: {app: cart}
  template:
    metadata:
      labels: {app: cart, version: v1}
    spec:
      serviceAccountName: cart
      containers:
      - name: cart
        image: registry.example/cart:1.0.0
        envFrom:
        - configMapRef: {name: cart}
        ports:
        - containerPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: cart
spec:
  selector: {app: cart}
  ports:
  - {name: http, port: 80, targetPort: 8080}
