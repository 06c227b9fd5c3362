FROM golang:1.27 AS build
WORKDIR /src
COPY . .
RUN go mod init notes && go mod tidy && CGO_ENABLED=0 go build -o /notes .

FROM scratch
COPY --from=build /notes /notes
ARG RELEASE=1
ENV RELEASE=$RELEASE
USER 65534
ENTRYPOINT ["/notes"]
CMD ["serve"]
