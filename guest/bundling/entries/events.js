export { Event, EventTarget, defineEventAttribute, setErrorHandler, setWarningHandler } from "event-target-shim";
