openapi: 3.1.0
info: {title: Orders, version: "1"}
servers:
  - url: https://shop.example/v1
paths:
  /orders:
    get:
      x-ratelimit: {burst: 10/s, daily: 5000/d}
      responses:
        200: {description: The orders.}
        429: {$ref: "#/components/responses/TooManyRequests"}
    post:
      x-ratelimit: {burst: 2/m}
      responses:
        200: {description: The new order.}
        429: {$ref: "#/components/responses/TooManyRequests"}
components:
  responses:
    TooManyRequests:
      description: Too many requests.
      headers:
        RateLimit-Limit: {schema: {type: integer}}
        RateLimit-Remaining: {schema: {type: integer}}
        RateLimit-Reset: {schema: {type: integer}}
