apiVersion: apps/v1
kind: Deployment
metadata:
  name: storefront
spec:
  selector:
    matchLabels: {app: storefront}
  template:
    metadata:
      labels: {app: storefront}
    spec:
      serviceAccountName: storefront
      containers:
      - name: storefront
        image: registry.example/storefront:1.0.0
        env:
        - {name: CART_URL, value: "http://cart"}
