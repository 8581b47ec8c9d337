apiVersion: v2
name: ingress-nginx
description: Stands in for ingress-nginx's chart. It has the names and values that the guide uses, and runs our binary.
version: 4.15.1
