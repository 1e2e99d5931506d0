apiVersion: v2
name: reviews
version: 0.1.0
