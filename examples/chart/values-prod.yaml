versions:
- {name: v1, weight: 90}
- {name: v2, weight: 10}
callers: [storefront]
